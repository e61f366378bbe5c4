#pragma once

// What the provider library offers to the two small libraries that lead to it. No C++ runtime is
// needed to include this.

#include <sys/socket.h>
#include <sys/types.h>

extern "C" {

// For the preload shim. The functions set errno as the system calls that they stand in for do.
struct SoftrnicKernel {
  // The folder that stands in for / in RDMA paths, or null if there are no devices to be had.
  const char* (*root)();
  void (*refresh_counters)();
  int (*open_cm)(int flags);
  int (*open_netlink)(int type);

  // These are only for a descriptor that is ours.
  bool (*owns)(int fd);
  ssize_t (*read)(int fd, void* data, size_t size);
  ssize_t (*write)(int fd, const void* data, size_t size);
  void (*closing)(int fd);

  // And these for one that is a netlink socket as well.
  bool (*owns_socket)(int fd);
  ssize_t (*receive)(int fd, msghdr* message, int flags);
  ssize_t (*send)(int fd, const msghdr* message, int flags);
};
[[gnu::visibility("default")]] const SoftrnicKernel* softrnic_kernel();

// For the library that libibverbs loads, whose name has the number of its provider ABI.
[[gnu::visibility("default")]] void softrnic_register_driver(int abi_version);
}
