#include "dataplane/fault/capture.h"

#include "dataplane/wire/socket_address.h"

namespace softrnic::link {

void Capture::add(CaptureRecord record, ConstBytes bytes) noexcept {
  record.time = std::chrono::system_clock::now();
  while (socket_ && !bytes.empty()) {
    const size_t size = std::min(bytes.size(), CaptureRecord::kMaxSize);
    std::array<iovec, 2> parts{
        {{&record, sizeof record}, {const_cast<std::byte*>(bytes.data()), size}}};
    std::array<pollfd, 1> room{{{socket(), POLLOUT}}};
    if (sys::sendmsg(socket(), {.msg_iov = parts.data(), .msg_iovlen = 2}, MSG_DONTWAIT) >= 0) {
      bytes = bytes.subspan(size);
    } else if (errno != EAGAIN || sys::poll_until(room, Clock::now() + timeout_) == 0) {
      socket_.reset();
    }
  }
}

std::pair<CaptureRecord, CaptureRecord> Capture::records_for(const Fd& stream) noexcept {
  const auto name = [&](long call) {
    wire::SocketAddress address{.ipv6 = {}};
    socklen_t size = sizeof address;
    ::syscall(call, stream.get(), &address, &size);
    return address;
  };
  const auto record = [](CaptureRecord::Kind kind, const auto& from, const auto& to) {
    return CaptureRecord{kind, {from.ip(), to.ip()}, from.port(), to.port()};
  };
  const wire::SocketAddress ours = name(SYS_getsockname);
  const wire::SocketAddress theirs = name(SYS_getpeername);
  return {record(CaptureRecord::Kind::kStreamSent, ours, theirs),
          record(CaptureRecord::Kind::kStreamReceived, theirs, ours)};
}

}  // namespace softrnic::link
