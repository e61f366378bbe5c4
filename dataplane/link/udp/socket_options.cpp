#include "dataplane/link/udp/socket_options.h"

#include <linux/filter.h>

namespace softrnic::link {

void discard_input(const Fd& socket) noexcept {
  sock_filter keep_no_bytes = BPF_STMT(BPF_RET | BPF_K, 0);
  set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &keep_no_bytes});
}

void enlarge_buffers(const Fd& socket) noexcept {
  constexpr int kSize = 4 << 20;
  if (set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, kSize) != 0) {
    set_option(socket, SOL_SOCKET, SO_RCVBUF, kSize);
  }
  if (set_option(socket, SOL_SOCKET, SO_SNDBUFFORCE, kSize) != 0) {
    set_option(socket, SOL_SOCKET, SO_SNDBUF, kSize);
  }
}

}  // namespace softrnic::link
