#pragma once

#include <poll.h>

#include <optional>
#include <vector>

#include "dataplane/link/counters.h"
#include "dataplane/link/dpdk/ethdev.h"
#include "dataplane/link/dpdk/next_hop_cache.h"
#include "dataplane/link/dpdk/tap_twin.h"
#include "dataplane/link/link.h"
#include "dataplane/wire/frame.h"

namespace softrnic::link::dpdk {

// RoCE on a DPDK port: it builds and checks whole frames, and leaves all others to Linux.
class DpdkLink final : public Link {
 public:
  struct Config {
    std::string netdev;
    std::string devargs;  // Empty for af_packet on the netdev.
    std::string scratch;
    wire::DeviceId device = 0;
    uint8_t port = 1;
    bool has_v2 = true;
    bool has_v1 = false;
  };

  DpdkLink(const Config& config, Counters& counters, NextHopCache::Ask ask);

  std::byte* reserve(const wire::Path& path, wire::Qpn destination, size_t size) noexcept override;
  void commit() noexcept override;
  void flush() noexcept override;
  size_t receive(PacketSink& sink) noexcept override;

  // While this is so, a burst may not fit.
  bool has_backlog() const noexcept { return !outgoing_.empty(); }

  void set_interfaces(std::vector<Interface> interfaces, uint32_t mtu);
  void set_next_hop(const NextHopKey& key, const NextHop& hop);

  // Sends what Linux has written to the TAP twin.
  void forward_from_twin() noexcept;
  // Returns when to call again.
  Instant maintain(Instant now);

  // Either is -1 if there is none. Without the first, the port must be polled.
  int rx_fd() const { return port_.rx_fd(); }
  int twin_fd() const { return twin_ ? twin_->fd() : -1; }

 private:
  bool fits_reserved() const noexcept;
  void take_frame(rte_mbuf* received, PacketSink& sink) noexcept;
  const Interface* find_interface(const wire::LinkHeader& link) const noexcept;
  void enqueue(rte_mbuf* frame, const NextHop& hop) noexcept;
  void drop(std::vector<rte_mbuf*>& frames) noexcept;

  Config config_;
  Counters& counters_;
  std::optional<TapTwin> twin_;
  Ethdev port_;
  NextHopCache next_hops_;
  std::vector<Interface> interfaces_;
  std::vector<rte_mbuf*> outgoing_;
  Instant stalled_since_ = kNever;

  rte_mbuf* reserved_ = nullptr;
  wire::Path reserved_path_;
  wire::Qpn reserved_destination_;
  size_t reserved_size_ = 0;
  std::vector<std::byte> discarded_;  // Takes a packet that is too large for the port.
};

}  // namespace softrnic::link::dpdk
