#pragma once

#include "base/log.h"
#include "dataplane/link/counters.h"
#include "dataplane/link/link.h"
#include "dataplane/queue/work_queues.h"
#include "dataplane/roce/peer_window.h"
#include "dataplane/wire/packet.h"

namespace softrnic::roce {

using link::Counter;
using wire::Operation;
using wire::Packet;
using wire::Psn;
using wire::Qpn;

// What the queue pairs of one RoCE engine share.
struct Shared : queue::Shared {
  Shared(link::Link& to_use, link::Counters& to_keep, queue::Observer& events, uint64_t seed,
         memory::KeyTable* context_keys)
      : queue::Shared(events, seed, context_keys), link(to_use), counters(to_keep) {}

  // Whether this engine has lately lost packets only because it was slow to take them.
  bool has_overrun_lately() noexcept {
    const uint64_t overruns = link.overruns();
    if (std::exchange(overruns_seen, overruns) != overruns) overrun_seen_at = now;
    return overrun_seen_at != kNever && now - overrun_seen_at < 1s;
  }

  link::Link& link;
  link::Counters& counters;
  PeerWindows peers;
  uint64_t overruns_seen = link.overruns();
  Instant overrun_seen_at = kNever;
};

// How a turn at the link ended.
enum class Turn : uint8_t { kIdle, kHasMore, kLinkFull };

// A queue pair as its requester and its responder see it: the queues, the peer and the link.
class Endpoint : public queue::WorkQueues {
 public:
  Endpoint(Qpn number, const queue::QpConfig& config, Shared& shared)
      : WorkQueues(number, config, shared), shared_(shared) {}

  wire::Service service() const noexcept {
    switch (config().type) {
      case IBV_QPT_RC: return wire::Service::kRc;
      case IBV_QPT_UC: return wire::Service::kUc;
      case IBV_QPT_UD: return wire::Service::kUd;
      default: return wire::Service::kXrc;
    }
  }
  bool is_reliable() const noexcept {
    return config().type != IBV_QPT_UC && config().type != IBV_QPT_UD;
  }

  // These four are for connected QPs.
  const wire::Path& path() const noexcept { return path_; }
  Qpn peer() const noexcept { return Qpn(attributes_.dest_qp_num); }
  uint32_t mtu() const noexcept { return wire::mtu_bytes(attributes_.path_mtu); }
  uint64_t packets_for(uint64_t length) const noexcept {
    return length == 0 ? 1 : ((length - 1) >> std::countr_zero(mtu())) + 1;
  }

  link::Link& link() const noexcept { return shared_.link; }
  memory::KeyTable& keys() const noexcept { return shared_.keys; }
  memory::Dma& dma() const noexcept { return shared_.dma; }
  PeerWindows& peers() const noexcept { return shared_.peers; }
  bool has_overrun_lately() const noexcept { return shared_.has_overrun_lately(); }
  Instant now() const noexcept { return shared_.now; }
  void count(Counter counter) const noexcept { shared_.counters.count(counter); }
  void count_dropped(uint64_t packets) const noexcept {
    shared_.counters.count(link::LinkKind::kRing, link::Traffic::kTxDropped, packets);
  }

  // Says why the peer's request is refused: in our log, and to the peer if it can hear.
  void explain_refusal(const Phrase& cause) const noexcept {
    log::warn("QP {:#x} refuses its peer: {}", number().value(), cause.view());
    link().leave_note(number(), cause);
  }

 protected:
  wire::Path path_;

 private:
  Shared& shared_;
};

}  // namespace softrnic::roce
