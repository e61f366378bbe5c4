#include "control/message.h"
#include "base/memcheck.h"

#include <algorithm>
#include <memory>

namespace softrnic::control {
namespace {

constexpr size_t kMaxFds = 16;
constexpr size_t kMaxBodySize = 64 * 1024;

struct Rights {  // A cmsghdr and its data.
  size_t size;
  int level = SOL_SOCKET;
  int type = SCM_RIGHTS;
  std::array<int, kMaxFds> fds;
};

}  // namespace

Message Message::make(uint32_t type, ConstBytes fixed, ConstBytes tail) {
  Message message{type, {fixed.begin(), fixed.end()}};
  message.body.insert(message.body.end(), tail.begin(), tail.end());
  return message;
}

void Message::throw_if_failure() const {
  if (type == kFailure) throw Error(fixed<int>(), std::string(text<int>()));
}

int send(const Fd& socket, const Message& message) noexcept {
  mark_defined(message.body);
  uint32_t type = message.type;
  std::array<iovec, 2> parts{
      {{&type, sizeof type}, {const_cast<std::byte*>(message.body.data()), message.body.size()}}};
  msghdr header{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const size_t count = std::min(message.fds.size() + (message.borrowed_fd >= 0 ? 1 : 0), kMaxFds);
  Rights rights{CMSG_LEN(count * sizeof(int))};
  for (size_t i = 0; i < count; ++i)
    rights.fds[i] = i < message.fds.size() ? message.fds[i].get() : message.borrowed_fd;
  if (count > 0) {
    header.msg_control = &rights;
    header.msg_controllen = CMSG_SPACE(count * sizeof(int));
  }
  return sys::sendmsg(socket.get(), header, MSG_DONTWAIT) >= 0 ? 0 : errno;
}

std::optional<Message> receive(const Fd& socket) {
  const auto buffer = std::make_unique_for_overwrite<std::array<std::byte, kMaxBodySize>>();
  Message message;
  std::array<iovec, 2> parts{{{&message.type, sizeof message.type}, {buffer.get(), kMaxBodySize}}};
  Rights rights{};
  msghdr header{.msg_iov = parts.data(),
                .msg_iovlen = parts.size(),
                .msg_control = &rights,
                .msg_controllen = sizeof rights};
  ssize_t size = 0;
  do {
    size = sys::recvmsg(socket.get(), header, MSG_CMSG_CLOEXEC);
  } while (size < 0 && errno == EINTR);
  if (size < static_cast<ssize_t>(sizeof message.type)) return std::nullopt;
  message.body.assign(buffer->begin(), buffer->begin() + (size - sizeof message.type));
  for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= rights.size; ++i) {
    message.fds.emplace_back(rights.fds[i]);
  }
  if ((header.msg_flags & MSG_TRUNC) != 0)
    return Message::failure(EMSGSIZE, "a message is too long");
  if ((header.msg_flags & MSG_CTRUNC) != 0) {
    return Message::failure(EMFILE, "this process has no file descriptors left: raise `ulimit -n`");
  }
  return message;
}

bool is_readable(const Fd& fd, Duration timeout) noexcept {
  const Instant deadline = Clock::now() + timeout;
  std::array<pollfd, 1> wait{{{fd.get(), POLLIN}}};
  while (sys::poll_until(wait, deadline) < 0 && errno == EINTR) {
  }
  return wait[0].revents != 0;
}

}  // namespace softrnic::control
