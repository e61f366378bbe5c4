#pragma once

#include "control/message.h"
#include "dataplane/link/dpdk/dpdk_link.h"
#include "dataplane/link/ring_link.h"

namespace softrnic::tools {

// Moves packets between one DPDK port and the rings of a fabric. It never waits for a receiver: a
// packet whose ring is full is dropped and counted, as on a NIC.
class Pump {
 public:
  // `start` is the daemon's PumpStart.
  Pump(const Fd& daemon, control::Message start, const std::string& scratch);

  // Returns when the daemon has hung up and all that was queued is sent.
  void run();

 private:
  struct ToWire final : link::PacketSink {
    explicit ToWire(Pump& owner) : pump(owner) {}
    void deliver(const wire::Path& path, ConstBytes packet) noexcept override;
    Pump& pump;
  };
  struct ToRings final : link::PacketSink {
    explicit ToRings(Pump& owner) : pump(owner) {}
    void deliver(const wire::Path& arrival, ConstBytes packet) noexcept override;
    Pump& pump;
  };

  size_t move_packets() noexcept;
  // Sleeps until the deadline or an event, and attends to all but packets.
  void wait(Instant deadline);
  void take_message();

  const Fd& daemon_;
  link::FabricMemory memory_;
  link::RingLink rings_;
  link::dpdk::DpdkLink port_;
  ToWire to_wire_{*this};
  ToRings to_rings_{*this};
  bool is_dismissed_ = false;
};

}  // namespace softrnic::tools
