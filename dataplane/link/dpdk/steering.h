#pragma once

// A bifurcated driver, such as mlx5, shares its port with the kernel's netdev. These give DPDK the
// RoCE frames and leave it no others. Both throw if the driver refuses.

#include <cstdint>

namespace softrnic::link::dpdk {

// Before the port is configured.
void isolate_port(uint16_t port);
// After it has started. The rules last until it stops.
void steer_roce_to_port(uint16_t port);

}  // namespace softrnic::link::dpdk
