#include "daemon/session.h"

#include <rdma/rdma_user_cm.h>

#include "base/log.h"
#include "cm/ucma/commands.h"
#include "daemon/query_prefetch.h"
#include "daemon/report.h"

namespace softrnic::daemon {
namespace {

using namespace control;

pid_t peer_of(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

}  // namespace

Session::Session(Fabric& fabric, Fd socket, std::function<void()> before_join)
    : fabric_(fabric),
      socket_(std::move(socket)),
      before_join_(std::move(before_join)),
      pid_(peer_of(socket_)),
      process_(pid_ > 0 ? sys::pidfd_open(pid_) : -1) {
  EventLoop& loop = fabric.services().loop;
  socket_watch_.emplace(loop, socket_.get(), [this] { on_readable(); });
  if (process_) process_watch_.emplace(loop, process_.get(), [this] { end(); });
}

void Session::check_process() {
  if (process_ && is_readable(process_)) end();
}

Fd Session::take_socket() { return std::move(socket_); }

void Session::on_readable() {
  auto request = receive(socket_);
  if (!request) return process_ && view_ ? hang_up() : end();
  if (request->is<Leave>()) return end();
  Message reply;
  try {
    reply = answer(*request);
  } catch (const std::exception& error) {
    reply = Message::failure(errno_from_current_exception(), error.what());
  }
  fabric_.deliver_loopback();
  if (!send(socket_, reply) || !has_joined_) end();
}

Message Session::answer(Message& request) {
  if (!has_joined_) return join(request);
  if (request.is<Describe>()) return as_file(describe(fabric_, view_.get()));
  if (request.is<DescribeRoute>()) {
    return as_file(describe_route(fabric_, view_.get(), request.fixed<DescribeRoute>()));
  }
  if (auto reply = answer_for_testbed(request)) return std::move(*reply);
  if (!view_) fail(EPROTO, "that request needs devices");
  switch (static_cast<Type>(request.type)) {
    case Type::kAttachEngine:
      return device_named(request.text<AttachEngine>())
          .attach({this, pid_, run_}, fabric_.testbed().capture_of(run_));
    case Type::kTakePort: return take_port(request.text<TakePort>());
    case Type::kQueryPort: return query_port(request.fixed<QueryPort>());
    case Type::kResolvePath: return resolve_path(request.fixed<ResolvePath>());
    case Type::kSetMembership: return set_membership(request.fixed<SetMembership>());
    case Type::kOpenChannel: return open_channel();
    case Type::kCloseChannel:
      close_channel(request.fixed<CloseChannel>().channel);
      return Message::of(CloseChannel::Reply{});
    case Type::kCmCommand: return run_cm_command(request);
    case Type::kStreamEnded:
      fabric_.on_stream_ended(request.fixed<StreamEnded>());
      return Message::of(StreamEnded::Reply{});
    default: fail(EPROTO, "the daemon knows no request {}", request.type);
  }
}

Message Session::join(const Message& request) {
  const auto join = request.fixed<Join>();
  if (!request.is<Join>()) fail(EPROTO, "the first request must be to join");
  join.release.require_own("the daemon", "this program");
  before_join_();
  if (join.wants_devices && !is_over_) view_ = fabric_.open_view(request.text<Join>());
  if (fabric_.testbed().find(join.run) != nullptr) run_ = join.run;
  has_joined_ = true;
  return Message::of(Join::Reply{}, bytes_of_text(view_ ? view_->sysfs->root().native() : ""));
}

Device& Session::device_named(std::string_view name) const {
  for (const auto& device : view_->devices) {
    if (device->spec().name == name && device->sysfs() != nullptr) return *device;
  }
  fail(ENODEV, "this run has no device {}", name);
}

Message Session::take_port(std::string_view name) {
  Message reply = Message::of(TakePort::Reply{});
  reply.fds.push_back(device_named(name).lend_port(this));
  return reply;
}

Message Session::query_port(const QueryPort& request) {
  fabric_.follow_host();
  const netdev::Device& device = fabric_.services().netdevs.device(request.device);
  const netdev::Port& port = device.port(request.port);
  const auto gids = fabric_.services().netdevs.shown_gids(device, port);
  return Message::of(QueryPort::Reply{.is_active = port.is_active,
                                      .mtu = port.mtu,
                                      .gid_table_size = static_cast<uint16_t>(gids.size()),
                                      .first_gid = gids.front().ip});
}

Message Session::resolve_path(const ResolvePath& request) {
  fabric_.follow_host();
  const netdev::Resolution route = fabric_.services().netdevs.resolve_gids(
      request.device, request.port, request.gid_index, request.destination);
  return Message::of(ResolvePath::Reply{.path = route.path, .mtu = route.mtu});
}

Message Session::set_membership(const SetMembership& request) {
  for (const auto& device : view_->devices) {
    if (device->set_membership(request)) return Message::of(SetMembership::Reply{});
  }
  fail(ENODEV, "the device is gone");
}

Message Session::open_channel() {
  constexpr size_t kMaxChannels = 16'384;
  if (channels_.size() == kMaxChannels)
    fail(EMFILE, "a process has at most {} event channels", kMaxChannels);
  auto token = std::make_unique<EventToken>();
  Fd reader = token->make_reader();
  const auto signal = [token = token.get()](bool has_new_event) {
    if (has_new_event) return token->renew();
    token->withdraw();
  };
  const auto remark = [this](std::string_view line) {
    if (remarks_) return log::warn_at(remarks_.get(), line);
    log::warn("{}", line);
  };
  const cm::ChannelId channel = fabric_.manager().open_channel(view_->ids(), signal, remark, run_,
                                                               reinterpret_cast<uintptr_t>(this));
  channels_[channel] = std::move(token);
  std::string_view exclusive;
  for (const auto& device : view_->devices) {
    if (device->spec().is_exclusive) exclusive = device->spec().name;
  }
  Message reply = Message::of(OpenChannel::Reply{.channel = channel}, bytes_of_text(exclusive));
  reply.fds.push_back(std::move(reader));
  return reply;
}

Message Session::run_cm_command(Message& request) {
  const auto command = request.fixed<CmCommand>();
  if (!channels_.contains(command.channel)) fail(EBADF, "the event channel is closed");
  // A daemon with privileges writes to no file of a client's choosing.
  if (!request.fds.empty() && !fabric_.services().directory.is_shared()) {
    remarks_ = std::move(request.fds.front());
  }
  const bool is_event = command.code == RDMA_USER_CM_CMD_GET_EVENT;
  if (!is_event) fabric_.follow_host();
  if (command.yields_to_events && fabric_.manager().has_events(command.channel)) {
    fail(EAGAIN, "an event is waiting");
  }
  auto reply = cm::ucma::execute(fabric_.manager(), command.channel, command.code,
                                 request.tail<CmCommand>(), Clock::now());
  std::vector<CmCommand::Prefetched> prefetched;
  if (is_event) prefetched = prefetch_queries(fabric_.manager(), command.channel, reply.bytes);
  CmCommand::Reply fixed{.prefetched_count = static_cast<uint32_t>(prefetched.size()),
                         .response_size = static_cast<uint32_t>(reply.bytes.size())};
  std::ranges::copy(bytes_of_text(reply.explanation), std::back_inserter(reply.bytes));
  auto handover = fabric_.tcp().take_handover();
  if (handover) fixed.stream = {handover->qp.value(), handover->terms};
  Message message = Message::of(fixed, std::as_bytes(std::span(prefetched)));
  message.body.insert(message.body.end(), reply.bytes.begin(), reply.bytes.end());
  if (handover && handover->socket) message.fds.push_back(std::move(handover->socket));
  return message;
}

void Session::close_channel(cm::ChannelId channel) {
  if (channels_.contains(channel)) fabric_.manager().close_channel(channel, Clock::now());
  channels_.erase(channel);
}

void Session::hang_up() {
  socket_watch_.reset();
  remarks_.reset();
  if (!view_) return;
  for (const auto& device : view_->devices) device->detach_all(this);
  while (!channels_.empty()) close_channel(channels_.begin()->first);
}

void Session::end() {
  hang_up();
  fabric_.testbed().end_run(std::exchange(own_run_, 0));
  process_watch_.reset();
  view_.reset();
  is_over_ = true;
}

}  // namespace softrnic::daemon
