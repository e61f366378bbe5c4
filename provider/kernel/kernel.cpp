// Where the preload shim comes in.

#include "provider/entry_points.h"
#include "provider/kernel/cm/channel.h"
#include "provider/kernel/netlink/socket.h"
#include "provider/runtime/boundary.h"
#include "provider/runtime/process.h"

namespace softrnic::provider {
namespace {

void refresh_counters() {
  status_of("counters", [] { Process::get().daemon().call(control::RefreshCounters{}); });
}

int open_cm(int flags) {
  int fd = -1;
  status_of("rdma_create_event_channel", [&] { fd = kernel_cm::Channel::open(flags); });
  return fd;
}

// If this fails, libibverbs goes on to sysfs.
int open_netlink(int type) {
  int fd = -1;
  status_of("NETLINK_RDMA", [&] { fd = netlink::Socket::open(type); }, Failure::kQuiet);
  return fd;
}

ssize_t failure(int error) {
  errno = error;
  return -1;
}

// The calls below may wait, and a cancelled thread unwinds through them.

ssize_t receive(int fd, msghdr* message, int flags) {
  const auto socket = std::dynamic_pointer_cast<netlink::Socket>(descriptors::find(fd));
  return socket ? socket->receive(fd, *message, flags) : failure(EBADF);
}

ssize_t send(int fd, const msghdr* message, int flags) {
  const auto socket = std::dynamic_pointer_cast<netlink::Socket>(descriptors::find(fd));
  return socket ? socket->send(fd, *message, flags) : failure(EBADF);
}

template <typename Span>
ssize_t transfer(int fd, Span data, int (File::*of_device)(int, Span), auto of_socket) {
  if (descriptors::owns_socket(fd)) {
    iovec part{const_cast<std::byte*>(data.data()), data.size()};
    msghdr message{.msg_iov = &part, .msg_iovlen = 1};
    return of_socket(fd, &message, 0);
  }
  const std::shared_ptr<File> file = descriptors::find(fd);
  const int error = file ? (*file.*of_device)(fd, data) : EBADF;
  return error == 0 ? static_cast<ssize_t>(data.size()) : failure(error);
}

ssize_t read(int fd, void* data, size_t size) {
  return transfer(fd, Bytes(static_cast<std::byte*>(data), size), &File::read, receive);
}

ssize_t write(int fd, const void* data, size_t size) {
  return transfer(fd, ConstBytes(static_cast<const std::byte*>(data), size), &File::write, send);
}

constexpr SoftrnicKernel kKernel{.root = [] { return Process::get().root(); },
                                 .refresh_counters = refresh_counters,
                                 .open_cm = open_cm,
                                 .open_netlink = open_netlink,
                                 .owns = descriptors::owns,
                                 .read = read,
                                 .write = write,
                                 .closing = descriptors::remove,
                                 .owns_socket = descriptors::owns_socket,
                                 .receive = receive,
                                 .send = send};

}  // namespace
}  // namespace softrnic::provider

const SoftrnicKernel* softrnic_kernel() { return &softrnic::provider::kKernel; }
