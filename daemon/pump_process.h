#pragma once

#include "control/device_spec.h"
#include "control/pump_protocol.h"
#include "daemon/services.h"

namespace softrnic::daemon {

// The child that drives one DPDK port, and the daemon's half of the talk with it.
class PumpProcess {
 public:
  // Returns when the port is running, or throws the pump's error.
  PumpProcess(Services& services, const control::DeviceSpec& spec, wire::DeviceId device,
              uint8_t port);

  wire::Slot slot() const { return lease_.slot(); }
  const link::Counters& counters() const { return lease_.counters(); }
  bool has_died() const { return !watch_; }

  void tell_interfaces(const netdev::Port& port);

 private:
  // Ends the pump, which first sends what it holds.
  struct Child {
    Child() = default;
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    pid_t pid = 0;
    Fd socket;
  };

  void on_readable();
  // Null if frames of that netdev leave the port without a tag.
  const netdev::Netdev* vlan_of(uint32_t ifindex) const;
  std::optional<wire::MacAddress> find_mac(const link::NextHopKey& key);
  control::NextHopAnswer find_next_hop(const link::NextHopKey& key);

  Services& services_;
  SlotPool::Lease lease_;
  Child child_;
  uint32_t ifindex_ = 0;  // Of the port's own netdev.
  std::optional<EventLoop::Watch> watch_;
};

}  // namespace softrnic::daemon
