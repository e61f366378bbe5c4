#pragma once

#include "daemon/pump_process.h"
#include "dataplane/link/udp_port_group.h"

namespace softrnic::daemon {

// What the daemon holds so that a port reaches the network: UDP port 4791, a pump, or both.
class WirePort {
 public:
  // Throws, with the cause and the remedy, if the port cannot be had.
  WirePort(Services& services, const control::DeviceSpec& spec, wire::DeviceId device,
           uint8_t number);

  uint32_t ifindex() const { return ifindex_; }
  // One of these two is null.
  PumpProcess* pump() const { return pump_.get(); }
  link::UdpPortGroup* udp() const { return pump_ ? nullptr : udp_.get(); }

 private:
  void open_twin(Services& services, const control::DeviceSpec& spec);

  uint32_t ifindex_ = 0;
  std::unique_ptr<link::UdpPortGroup> udp_;
  std::unique_ptr<PumpProcess> pump_;
};

}  // namespace softrnic::daemon
