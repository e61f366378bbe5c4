#include "provider/kernel/cm_file.h"

#include <rdma/rdma_user_cm.h>
#include <algorithm>

#include "base/event_token.h"
#include "base/scheduling.h"
#include "provider/runtime/boundary.h"
#include "provider/runtime/process.h"

namespace softrnic::provider {
namespace {

using control::CmCommand;
using control::Message;

constexpr uint32_t kDisconnectedEvent = 10;  // <rdma/rdma_cma.h> and the kernel's header clash.
constexpr uint32_t kLargestOption = 4096;

std::atomic<unsigned> open_files;

std::byte* response_of(uint32_t code, ConstBytes command) {
  const uint64_t address = code == RDMA_USER_CM_CMD_CREATE_ID
                               ? load_prefix<rdma_ucm_create_id>(command).response
                               : load_prefix<uint64_t>(command);
  return reinterpret_cast<std::byte*>(address);
}

Message with_option_value(const CmCommand& request, ConstBytes command) {
  const auto option = load_prefix<rdma_ucm_set_option>(command);
  if (option.optval == 0 || option.optlen > kLargestOption)
    fail(EINVAL, "the option has no valid value");
  Message message = Message::of(request, bytes_of(option));
  const auto* value = reinterpret_cast<const std::byte*>(option.optval);
  message.body.insert(message.body.end(), value, value + option.optlen);
  return message;
}

}  // namespace

int CmFile::open(int flags) {
  control::Client& daemon = Process::get().daemon();
  Message reply = daemon.exchange(Message::of(control::OpenChannel{}));
  Fd fd = std::move(reply.fds.at(0));
  if ((flags & O_NONBLOCK) != 0) ::fcntl(fd.get(), F_SETFL, O_NONBLOCK);
  const uint32_t channel = reply.fixed<control::OpenChannel::Reply>().channel;
  // librdmacm opens a device only when a request has come through it.
  if (const std::string device(reply.text<control::OpenChannel::Reply>()); !device.empty()) {
    status_of(device, [&] { Process::get().take_port(device); });
  }
  return descriptors::add(std::move(fd), std::make_shared<CmFile>(daemon, channel));
}

bool CmFile::is_any_open() noexcept { return open_files > 0; }

CmFile::CmFile(control::Client& daemon, uint32_t channel) noexcept
    : daemon_(daemon), channel_(channel) {
  ++open_files;
}

int CmFile::write(int fd, ConstBytes data) {
  const auto header = load_prefix<rdma_ucm_cmd_hdr>(data);
  if (data.size() < sizeof header + header.in) return EINVAL;
  const ConstBytes command = data.subspan(sizeof header, header.in);
  if (header.cmd == RDMA_USER_CM_CMD_GET_EVENT) return get_event(fd, command, header.out);
  if (header.cmd == RDMA_USER_CM_CMD_DESTROY_ID) return destroy_id(fd, command, header.out);
  return execute(header.cmd, command, header.out);
}

int CmFile::get_event(int fd, ConstBytes command, size_t response_room) {
  // As in the kernel, the wait goes on if another thread closes the channel.
  const Fd own(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if ((::fcntl(fd, F_GETFL) & O_NONBLOCK) == 0) look_briefly(fd);
  for (;;) {
    if (const int error = wait_for_token(own ? own.get() : fd); error != 0) return error;
    reader_.begin_fetch();
    const int error = execute(RDMA_USER_CM_CMD_GET_EVENT, command, response_room);
    reader_.end_fetch();
    if (error != EAGAIN) return error;  // Another thread may take the event first.
  }
}

// An event may come between our wait for the reader and the daemon's turn, so the daemon looks too.
int CmFile::destroy_id(int fd, ConstBytes command, size_t response_room) {
  const Instant give_up = Clock::now() + CmReader::kSettleTime;
  for (;;) {
    const bool yields_to_events = reader_.let_settle(fd, give_up);
    const int error =
        execute(RDMA_USER_CM_CMD_DESTROY_ID, command, response_room, yields_to_events);
    if (error != EAGAIN || !yields_to_events) return error;
  }
}

Message CmFile::make_request(const CmCommand& request, ConstBytes command) const {
  const uint32_t code = request.code;
  Message message = Message::of(request, command);
  if (code == RDMA_USER_CM_CMD_SET_OPTION) message = with_option_value(request, command);
  if (code == RDMA_USER_CM_CMD_MIGRATE_ID) {
    auto migration = load_prefix<rdma_ucm_migrate_id>(command);
    const auto from =
        std::dynamic_pointer_cast<CmFile>(descriptors::find(static_cast<int>(migration.fd)));
    if (!from) fail(ENOENT, "the id's event channel is closed");
    migration.fd = from->channel_;
    message = Message::of(request, bytes_of(migration));
  }
  // So that the daemon can say why it has turned a peer away.
  if (code == RDMA_USER_CM_CMD_LISTEN && log::enabled(log::Level::kWarn)) {
    if (Fd remarks{::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)})
      message.fds.push_back(std::move(remarks));
  }
  return message;
}

// An iWARP QP gets its stream before any thread can read that the connection is established.
Message CmFile::exchange(uint32_t code, const Message& request) {
  const std::lock_guard lock(exchange_mutex_);
  prefetched_.clear();
  Message reply = daemon_.exchange(request);
  prefetched_.resize(reply.fixed<CmCommand::Reply>().prefetched_count);
  const Bytes answers = std::as_writable_bytes(std::span(prefetched_));
  const auto first = reply.body.begin() + sizeof(CmCommand::Reply);
  std::copy_n(first, answers.size(), answers.begin());
  reply.body.erase(first, first + static_cast<ptrdiff_t>(answers.size()));
  const auto stream = reply.fixed<CmCommand::Reply>().stream;
  if (!stream) return reply;
  const int error = status_of("the connection cannot start", [&] {
    if (reply.fds.empty()) fail(EMFILE, "no descriptor is left for its socket: raise `ulimit -n`");
    Process::get().connect_qp(*stream, std::move(reply.fds.front()));
  });
  if (error == 0) return reply;
  daemon_.call(control::StreamEnded{stream->qp_number});
  if (code == RDMA_USER_CM_CMD_ACCEPT) fail(error, "the connection cannot start");
  return reply;  // The event has been counted. DISCONNECTED follows it.
}

bool CmFile::answer_from_prefetched(uint32_t code, ConstBytes command, size_t response_room) {
  const auto query = load_prefix<rdma_ucm_query>(command);
  const std::lock_guard lock(exchange_mutex_);
  const auto answer = std::ranges::find_if(prefetched_, [&](const CmCommand::Prefetched& each) {
    return each.code == code && each.id == query.id && each.option == query.option;
  });
  if (answer == prefetched_.end()) return false;
  std::copy_n(answer->response.begin(), std::min<size_t>(answer->size, response_room),
              response_of(code, command));
  return true;
}

int CmFile::execute(uint32_t code, ConstBytes command, size_t response_room,
                    bool yields_to_events) noexcept try {
  if (answer_from_prefetched(code, command, response_room)) return 0;
  const Message reply = exchange(code, make_request({channel_, code, yields_to_events}, command));
  const size_t size = reply.fixed<CmCommand::Reply>().response_size;
  const ConstBytes response = reply.tail<CmCommand::Reply>().first(size);
  if (size > 0)
    std::memcpy(response_of(code, command), response.data(), std::min(size, response_room));
  if (const auto explanation = reply.text<CmCommand::Reply>().substr(size); !explanation.empty()) {
    log::warn("{}", explanation);
  }
  // The DREQ came by way of the daemon, and may have overtaken the last packets.
  if (code == RDMA_USER_CM_CMD_GET_EVENT &&
      load_prefix<rdma_ucm_event_resp>(response).event == kDisconnectedEvent) {
    Process::get().drain_all();
  }
  return 0;
} catch (const std::exception& error) {
  // Programs try ports and addresses in turn. Only a missing device needs explaining, and a port
  // that could be bound but not listened on.
  const int result = errno_from_current_exception();
  const bool surprises = result == ENODEV || code == RDMA_USER_CM_CMD_LISTEN;
  if (result != EAGAIN)
    log::at(surprises ? log::Level::kWarn : log::Level::kInfo, "{}", error.what());
  return result;
}

CmFile::~CmFile() {
  --open_files;
  const int saved_errno = errno;
  status_of(
      "rdma_destroy_event_channel", [this] { daemon_.call(control::CloseChannel{channel_}); },
      Failure::kQuiet);
  errno = saved_errno;
}

}  // namespace softrnic::provider
