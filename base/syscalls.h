#pragma once

// System calls that bypass libc's wrappers. Inside a user's process those wrappers are thread
// cancellation points, which must not fire under our locks, and preloads such as librspreload
// replace them with RDMA calls that would lead back to us.

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>

#include "base/time.h"

namespace softrnic::sys {

inline int socket(int domain, int type, int protocol = 0) noexcept {
  return static_cast<int>(::syscall(SYS_socket, domain, type | SOCK_CLOEXEC, protocol));
}
inline int connect(int fd, const void* address, size_t size) noexcept {
  return static_cast<int>(::syscall(SYS_connect, fd, address, size));
}
inline void close(int fd) noexcept { ::syscall(SYS_close, fd); }
inline ssize_t read(int fd, void* data, size_t size) noexcept {
  return ::syscall(SYS_read, fd, data, size);
}
inline ssize_t write(int fd, const void* data, size_t size) noexcept {
  return ::syscall(SYS_write, fd, data, size);
}
inline ssize_t send(int fd, const void* data, size_t size, int flags, const void* to = nullptr,
                    size_t to_size = 0) noexcept {
  return ::syscall(SYS_sendto, fd, data, size, flags | MSG_NOSIGNAL, to, to_size);
}
inline ssize_t recv(int fd, void* data, size_t size, int flags) noexcept {
  return ::syscall(SYS_recvfrom, fd, data, size, flags, nullptr, nullptr);
}
inline ssize_t sendmsg(int fd, const msghdr& message, int flags) noexcept {
  return ::syscall(SYS_sendmsg, fd, &message, flags | MSG_NOSIGNAL);
}
inline ssize_t recvmsg(int fd, msghdr& message, int flags) noexcept {
  return ::syscall(SYS_recvmsg, fd, &message, flags);
}
inline int sendmmsg(int fd, std::span<mmsghdr> messages, int flags) noexcept {
  return static_cast<int>(::syscall(SYS_sendmmsg, fd, messages.data(), messages.size(), flags));
}
inline int recvmmsg(int fd, std::span<mmsghdr> messages, int flags) noexcept {
  return static_cast<int>(
      ::syscall(SYS_recvmmsg, fd, messages.data(), messages.size(), flags, nullptr));
}
inline int pidfd_open(pid_t pid) noexcept {
  return static_cast<int>(::syscall(SYS_pidfd_open, pid, 0));
}

inline int poll_until(std::span<pollfd> fds, Instant deadline) noexcept {
  const auto left = deadline == kNever ? 0ns : std::max<Duration>(deadline - Clock::now(), 0ns);
  timespec timeout{.tv_sec = left / 1s, .tv_nsec = (left % 1s).count()};
  return static_cast<int>(::syscall(SYS_ppoll, fds.data(), fds.size(),
                                    deadline == kNever ? nullptr : &timeout, nullptr, 0));
}

}  // namespace softrnic::sys
