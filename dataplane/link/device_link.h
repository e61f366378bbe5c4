#pragma once

#include <poll.h>

#include <optional>
#include <vector>

#include "dataplane/link/ring_link.h"
#include "dataplane/link/udp_receiver.h"
#include "dataplane/link/udp_sender.h"

namespace softrnic::link {

// All the links of one device as one process sees them. It sends each packet the way that its path
// says: by ring to another slot, by ring to a port's pump, or through a UDP socket.
class DeviceLink final : public Link {
 public:
  DeviceLink(RingLink& rings, wire::DeviceId device, Counters& counters) noexcept
      : rings_(rings), device_(device), counters_(counters) {}

  // In the order of the ports' numbers.
  void add_udp_port(Fd socket);
  void add_dpdk_port(wire::Slot pump);
  // For a device that is gone: closes the sockets, and neither sends nor receives again.
  void cut_off() noexcept;

  std::byte* reserve(const wire::Path& path, wire::Qpn destination, size_t size) noexcept override;
  void commit() noexcept override;
  void flush() noexcept override;
  size_t receive(PacketSink& sink) noexcept override;
  bool has_unread(const wire::Path& path, wire::Qpn destination) noexcept override;

  // For the daemon, whose rings serve all devices.
  size_t receive_from_sockets(PacketSink& sink) noexcept;

  // Appends what a sleeper must wait for, beside the doorbell.
  void add_waits(std::vector<pollfd>& waits) const;
  bool has_backlog() const noexcept { return sender_ && sender_->blocked_socket() >= 0; }

 private:
  class Sorter;

  // Null on a UDP port.
  std::optional<wire::Slot> next_slot(const wire::Path& path, wire::Qpn destination) const noexcept;

  RingLink& rings_;
  wire::DeviceId device_;
  Counters& counters_;
  std::vector<std::optional<wire::Slot>> pumps_;  // By port.
  std::vector<UdpReceiver> receivers_;
  std::unique_ptr<UdpSender> sender_;
  bool reserved_udp_ = false;
  bool is_cut_off_ = false;
};

}  // namespace softrnic::link
