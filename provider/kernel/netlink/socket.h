#pragma once

#include <deque>
#include <mutex>

#include "provider/kernel/netlink/message.h"
#include "provider/runtime/descriptors.h"

namespace softrnic::provider::netlink {

// A program's NETLINK_RDMA socket. The descriptor is the kernel's own, or a NETLINK_ROUTE socket if
// the kernel has no RDMA, so that bind(), options and poll() need nothing from us.
//
// For each answer of ours, the kernel is made to acknowledge an empty message. That token holds the
// answer's place among the kernel's, and keeps the descriptor readable until all of it is read.
class Socket final : public File {
 public:
  // Returns the program's descriptor.
  static int open(int type);

  // As sendmsg() and recvmsg(). The second is a cancellation point.
  ssize_t send(int fd, const msghdr& message, int flags) noexcept;
  ssize_t receive(int fd, msghdr& message, int flags);

 private:
  struct Answer {
    uint32_t token;
    std::deque<Message> messages;
  };

  ssize_t dispatch(int fd, const msghdr& message, int flags);
  void queue(int fd, std::vector<Message> messages);
  // Null if what is next on the socket is not for the program, and has been dropped.
  std::optional<ssize_t> take(int fd, msghdr& message, int flags);

  static inline std::atomic<bool> kernel_has_rdma_;
  std::mutex mutex_;
  std::deque<Answer> answers_;
  uint32_t last_token_ = 0;
};

}  // namespace softrnic::provider::netlink
