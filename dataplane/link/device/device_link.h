#pragma once

#include <poll.h>

#include <memory>
#include <vector>

#include "dataplane/link/ring/ring_link.h"
#include "dataplane/link/udp/udp_receiver.h"
#include "dataplane/link/udp/udp_sender.h"

namespace softrnic::link {

// All the links of one device as one process sees them. It sends each packet the way that its path
// says: by ring to another slot, by ring to a port's pump, through a UDP socket, or straight to a
// port that the process has to itself.
class DeviceLink final : public Link {
 public:
  DeviceLink(RingLink& rings, wire::DeviceId device, Counters& counters) noexcept
      : rings_(rings), device_(device), counters_(counters) {}

  // In the order of the ports' numbers.
  void add_udp_port(Fd socket);
  void add_dpdk_port(std::span<const wire::Slot> pumps);  // One for each queue.
  void add_exclusive_port(std::unique_ptr<Link> port);
  // For a device that is gone: closes the sockets, and neither sends nor receives again.
  void cut_off() noexcept;

  std::byte* reserve(const wire::Path& path, wire::Qpn destination, size_t size) noexcept override;
  void commit() noexcept override;
  void flush() noexcept override;
  size_t receive(PacketSink& sink) noexcept override;
  bool has_unread(const wire::Path& path, wire::Qpn destination) noexcept override;
  void leave_note(wire::Qpn author, const Phrase& note) noexcept override {
    rings_.leave_note(author, note);
  }
  Phrase read_note(wire::Qpn author) const noexcept override { return rings_.read_note(author); }

  // A UDP send takes as long as the rest of a round trip. So in the next burst an ACK that would go
  // alone may wait for the one after, and share a datagram with the program's answer.
  void let_ack_wait() noexcept { may_hold_ack_ = true; }
  bool holds_ack() const noexcept { return rings_.late_ack().is_owed.load(); }

  // For the daemon, whose rings serve all devices.
  size_t receive_from_sockets(PacketSink& sink) noexcept;

  // Appends what a sleeper must wait for, beside the doorbell.
  void add_waits(std::vector<pollfd>& waits) const;
  bool has_backlog() const noexcept { return sender_ && sender_->blocked_socket() >= 0; }

 private:
  class Sorter;

  enum class Way : uint8_t { kRing, kUdp, kLateAck, kExclusive };

  void send_late_ack() noexcept;

  RingLink& rings_;
  wire::DeviceId device_;
  Counters& counters_;
  std::vector<std::vector<wire::Slot>> pumps_;  // By port and queue.
  std::unique_ptr<Link> exclusive_;
  std::vector<UdpReceiver> receivers_;
  std::unique_ptr<UdpSender> sender_;
  Way reserved_ = Way::kRing;
  bool may_hold_ack_ = false;
  bool may_keep_ack_ = false;  // It is new, and the burst has nothing else for UDP.
  bool is_cut_off_ = false;
};

}  // namespace softrnic::link
