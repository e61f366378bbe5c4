#pragma once

// The kernel's own RDMA devices, as sysfs shows them.

#include <string>
#include <vector>

#include "dataplane/wire/gid.h"

namespace softrnic::netdev {

struct KernelGid {
  std::string device;
  uint8_t port = 0;
  uint32_t index = 0;
  wire::Gid gid;
  std::string type;    // v1, v2 or iwarp.
  std::string netdev;  // Its name, which may be one in another network namespace.
};

// Those that have a netdev.
std::vector<KernelGid> read_kernel_gids();

// Cheap, and different after a device has come or gone. Rtnetlink announces neither.
std::vector<uint64_t> kernel_devices_fingerprint();

}  // namespace softrnic::netdev
