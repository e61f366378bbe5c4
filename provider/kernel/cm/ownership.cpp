#include "provider/kernel/cm/ownership.h"

#include "provider/runtime/boundary.h"
#include "provider/runtime/process.h"

namespace softrnic::provider::kernel_cm {
namespace {

using control::CmCommand;
using control::Message;

// A channel in the daemon that no program sees.
class TrialChannel {
 public:
  TrialChannel() : channel_(daemon_.call(control::OpenChannel{}).channel) {}
  TrialChannel(const TrialChannel&) = delete;
  TrialChannel& operator=(const TrialChannel&) = delete;
  ~TrialChannel() {
    status_of(
        "rdma_cm", [this] { daemon_.call(control::CloseChannel{channel_}); }, Failure::kQuiet);
  }

  Message run(uint32_t code, ConstBytes body, ConstBytes option_value = {}) {
    Message message = Message::of(CmCommand{channel_, code}, body);
    message.body.insert(message.body.end(), option_value.begin(), option_value.end());
    return daemon_.exchange(message);
  }

  uint32_t make_id(const IdSettings& settings) {
    const Message reply = run(RDMA_USER_CM_CMD_CREATE_ID, bytes_of(settings.creation));
    const uint32_t id = load_prefix<rdma_ucm_create_id_resp>(reply.tail<CmCommand::Reply>()).id;
    // No other option bears on the route.
    if (const auto tos = settings.options.find(RDMA_OPTION_ID_TOS); tos != settings.options.end()) {
      const rdma_ucm_set_option option{0, id, RDMA_OPTION_ID, tos->first, 1};
      run(RDMA_USER_CM_CMD_SET_OPTION, bytes_of(option), tos->second);
    }
    return id;
  }

  // The daemon finds the route at once, and only the neighbour later: EAGAIN means it has a device.
  void check_resolution() {
    const Message reply = run(RDMA_USER_CM_CMD_GET_EVENT, bytes_of(rdma_ucm_get_event{}));
    const auto event = load_prefix<rdma_ucm_event_resp>(reply.tail<CmCommand::Reply>());
    const size_t size = reply.fixed<CmCommand::Reply>().response_size;
    if (event.status != 0)
      fail(-static_cast<int>(event.status), "{}", reply.text<CmCommand::Reply>().substr(size));
  }

 private:
  control::Client& daemon_ = Process::get().daemon();
  uint32_t channel_;
};

}  // namespace

std::optional<std::string> why_not_ours(const IdSettings& settings, const Command& command) try {
  TrialChannel channel;
  const Command trial =
      command.with_source(command.source().without_port()).with_handle(channel.make_id(settings));
  channel.run(trial.code(), trial.body());
  if (trial.code() == RDMA_USER_CM_CMD_RESOLVE_IP || trial.code() == RDMA_USER_CM_CMD_RESOLVE_ADDR)
    channel.check_resolution();
  return std::nullopt;
} catch (const Error& error) {
  // An InfiniBand port's GID is no address of any netdev, and has no route.
  const int code = error.code().value();
  if (code == ENODEV || (code != EAGAIN && command.names_gids())) return error.what();
  return std::nullopt;
}

}  // namespace softrnic::provider::kernel_cm
