#include "provider/kernel/netlink/socket.h"

#include <algorithm>

#include "provider/kernel/netlink/nldev.h"
#include "provider/runtime/boundary.h"

namespace softrnic::provider::netlink {
namespace {

constexpr sockaddr_nl kKernelAddress{.nl_family = AF_NETLINK};

struct Acknowledgement {
  nlmsghdr header;
  nlmsgerr body;
};

// The kernel echoes the sender's field of a request, and this is no socket's port.
constexpr uint32_t kTokenMark = 0x736f'6674;

std::span<const iovec> parts_of(const msghdr& message) {
  return {message.msg_iov, message.msg_iovlen};
}

std::vector<std::byte> gather(const msghdr& message) {
  std::vector<std::byte> bytes;
  for (const iovec& part : parts_of(message)) {
    const auto* data = static_cast<const std::byte*>(part.iov_base);
    bytes.insert(bytes.end(), data, data + part.iov_len);
  }
  return bytes;
}

ssize_t deliver(ConstBytes bytes, msghdr& message, int flags) {
  ConstBytes rest = bytes;
  for (const iovec& part : parts_of(message)) {
    const size_t size = std::min(part.iov_len, rest.size());
    std::ranges::copy(rest.first(size), static_cast<std::byte*>(part.iov_base));
    rest = rest.subspan(size);
  }
  if (message.msg_name != nullptr) {
    std::memcpy(message.msg_name, &kKernelAddress,
                std::min<size_t>(message.msg_namelen, sizeof kKernelAddress));
    message.msg_namelen = sizeof kKernelAddress;
  }
  message.msg_controllen = 0;
  message.msg_flags = rest.empty() ? 0 : MSG_TRUNC;
  return static_cast<ssize_t>(bytes.size() - ((flags & MSG_TRUNC) != 0 ? 0 : rest.size()));
}

void send_to_kernel(int fd, ConstBytes bytes) {
  check(sys::send(fd, bytes.data(), bytes.size(), 0, &kKernelAddress, sizeof kKernelAddress),
        "send a netlink request");
}

uint32_t port_of(int fd) {
  sockaddr_nl address{};
  socklen_t size = sizeof address;
  ::syscall(SYS_getsockname, fd, &address, &size);
  return address.nl_pid;
}

// Blocks, times out and is interrupted as the program's own call would be. Unlike recv(), this
// function of libc's does not lead back to the shim.
bool wait_for_message(int fd, int flags) {
  mmsghdr nothing{};
  return ::recvmmsg(fd, &nothing, 1, MSG_PEEK | (flags & MSG_DONTWAIT), nullptr) >= 0;
}

}  // namespace

int Socket::open(int type) {
  const auto make = [type](int protocol) {
    return Fd(static_cast<int>(::syscall(SYS_socket, AF_NETLINK, type, protocol)));
  };
  Fd fd = make(NETLINK_RDMA);
  const bool kernel_has_rdma = static_cast<bool>(fd);
  if (!kernel_has_rdma) fd = make(NETLINK_ROUTE);
  check(fd.get(), "open a netlink socket");
  kernel_has_rdma_ = kernel_has_rdma;
  return descriptors::add(std::move(fd), descriptors::Kind::kNetlink,
                          [] { return std::shared_ptr<File>(std::make_shared<Socket>()); });
}

ssize_t Socket::send(int fd, const msghdr& message, int flags) noexcept {
  ssize_t result = -1;
  status_of("NETLINK_RDMA", [&] { result = dispatch(fd, message, flags); }, Failure::kQuiet);
  return result;
}

ssize_t Socket::dispatch(int fd, const msghdr& message, int flags) {
  const std::vector<std::byte> datagram = gather(message);
  const std::vector<Message> requests = Message::split(datagram);
  if (kernel_has_rdma_ && std::ranges::all_of(requests, is_for_kernel))
    return sys::sendmsg(fd, message, flags);
  for (const Message& request : requests) {
    if (kernel_has_rdma_ && is_for_kernel(request)) {
      send_to_kernel(fd, request.bytes());
    } else {
      queue(fd, answer(request, kernel_has_rdma_));
    }
  }
  return std::ssize(datagram);
}

void Socket::queue(int fd, std::vector<Message> messages) {
  if (messages.empty()) return;
  const std::lock_guard lock(mutex_);
  const nlmsghdr token{sizeof token, NLMSG_NOOP, NLM_F_REQUEST | NLM_F_ACK, ++last_token_,
                       kTokenMark};
  send_to_kernel(fd, bytes_of(token));
  const uint32_t port = port_of(fd);  // Sending has bound the socket.
  Answer& answer = answers_.emplace_back(Answer{token.nlmsg_seq});
  for (Message& message : messages) {
    nlmsghdr header = message.header();
    header.nlmsg_pid = port;
    message.set_header(header);
    answer.messages.push_back(std::move(message));
  }
}

ssize_t Socket::receive(int fd, msghdr& message, int flags) {
  while (wait_for_message(fd, flags)) {
    if (const auto result = take(fd, message, flags)) return *result;
  }
  return -1;
}

std::optional<ssize_t> Socket::take(int fd, msghdr& message, int flags) {
  const std::lock_guard lock(mutex_);
  const auto drop = [fd] { sys::recv(fd, nullptr, 0, MSG_DONTWAIT); };
  Acknowledgement next{};
  if (sys::recv(fd, &next, sizeof next, MSG_PEEK | MSG_DONTWAIT) < 0)
    return errno == EAGAIN ? std::nullopt : std::optional<ssize_t>(-1);
  const bool is_token =
      next.header.nlmsg_type == NLMSG_ERROR && next.body.msg.nlmsg_pid == kTokenMark;
  if (!is_token && kernel_has_rdma_) return sys::recvmsg(fd, message, flags | MSG_DONTWAIT);

  // An earlier token that is missing was lost to a full socket, as its answer would have been.
  while (is_token && !answers_.empty() && answers_.front().token < next.body.msg.nlmsg_seq)
    answers_.pop_front();
  if (!is_token || answers_.empty()) {
    drop();
    return std::nullopt;
  }
  std::deque<Message>& messages = answers_.front().messages;
  const ssize_t size = deliver(messages.front().bytes(), message, flags);
  if ((flags & MSG_PEEK) == 0) messages.pop_front();
  if (messages.empty()) {
    answers_.pop_front();
    drop();
  }
  return size;
}

}  // namespace softrnic::provider::netlink
