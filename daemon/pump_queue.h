#pragma once

#include "control/message.h"
#include "control/pump_protocol.h"
#include "daemon/services.h"

namespace softrnic::daemon {

// The daemon's half of the talk with the pump of one queue.
class PumpQueue {
 public:
  explicit PumpQueue(Services& services)
      : services_(services), lease_(services.slots), doorbell_(lease_.take_doorbell()) {}

  wire::Slot slot() const { return lease_.slot(); }
  const link::Counters& counters() const { return lease_.counters(); }

  // Returns the pump's end of a socket, on which its PumpStart waits. `twin` may be -1.
  Fd connect(control::PumpStart start, const std::string& spec, int twin);
  bool is_connected() const { return static_cast<bool>(socket_); }
  const Fd& socket() const { return socket_; }
  void hang_up();

  void tell_interfaces(const netdev::Port& port);

 private:
  void on_readable();
  // Null if frames of that netdev leave the port without a tag.
  const netdev::Netdev* vlan_of(uint32_t ifindex) const;
  std::optional<wire::MacAddress> find_mac(const link::NextHopKey& key);
  control::NextHopAnswer find_next_hop(const link::NextHopKey& key);

  Services& services_;
  SlotPool::Lease lease_;
  Fd doorbell_;
  Fd socket_;
  uint32_t ifindex_ = 0;  // Of the port's own netdev.
  std::optional<EventLoop::Watch> watch_;
};

}  // namespace softrnic::daemon
