#include "dataplane/link/dpdk/dpdk_link.h"

#include <net/if.h>

#include <algorithm>

#include "dataplane/wire/frame.h"

namespace softrnic::link::dpdk {
namespace {

constexpr size_t kRxBurst = 32;
constexpr size_t kMaxOutgoing = 512;

// A port that takes nothing for this long is not merely busy.
constexpr Duration kStallPatience = 200ms;

std::byte* data_of(rte_mbuf* frame) { return rte_pktmbuf_mtod(frame, std::byte*); }

void set_size(rte_mbuf* frame, size_t size) { frame->pkt_len = frame->data_len = size; }

std::optional<TapTwin> make_twin(const DpdkLink::Config& config) {
  if (config.devargs.empty() || ::if_nametoindex(config.netdev.c_str()) != 0) return std::nullopt;
  return TapTwin(config.netdev);
}

}  // namespace

DpdkLink::DpdkLink(const Config& config, Counters& counters, NextHopCache::Ask ask)
    : config_(config),
      counters_(counters),
      twin_(make_twin(config)),
      port_(config.devargs.empty() ? Ethdev::af_packet_on(config.netdev) : config.devargs,
            config.scratch),
      next_hops_(std::move(ask)) {
  if (twin_) {
    twin_->set_mac(port_.mac());
    twin_->set_carrier(port_.has_carrier());
  } else if (port_.ifindex() != ::if_nametoindex(config.netdev.c_str())) {
    fail(EEXIST, "{} exists and is not this DPDK port's own netdev: give the TAP twin another name",
         config.netdev);
  }
  outgoing_.reserve(2 * kMaxOutgoing);
}

std::byte* DpdkLink::reserve(const wire::Path& path, wire::Qpn destination, size_t size) noexcept {
  if (reserved_ == nullptr) reserved_ = port_.allocate();
  if (reserved_ == nullptr || outgoing_.size() >= kMaxOutgoing) return nullptr;
  reserved_path_ = path;
  reserved_destination_ = destination;
  reserved_size_ = size;
  return data_of(reserved_) + wire::frame_headroom(path);
}

void DpdkLink::commit() noexcept {
  const wire::Path& path = reserved_path_;
  if (std::ranges::count(interfaces_, path.ifindex, &Interface::ifindex) == 0) {
    return counters_.count(LinkKind::kDpdk, Traffic::kTxDropped);  // The netdev is down.
  }
  const wire::Envelope envelope{.path = path,
                                .flow = {source_port_for(path, reserved_destination_)}};
  set_size(reserved_, seal_frame(data_of(reserved_), envelope, reserved_size_));
  if (const NextHop* hop = next_hops_.find(NextHopKey::of(path))) {
    enqueue(reserved_, *hop);
  } else if (!next_hops_.hold(reserved_)) {
    return counters_.count(LinkKind::kDpdk, Traffic::kTxDropped);
  }
  counters_.count_sent(LinkKind::kDpdk, reserved_size_);
  reserved_ = nullptr;
}

// The ICRC does not cover the Ethernet header, so that can be finished last.
void DpdkLink::enqueue(rte_mbuf* frame, const NextHop& hop) noexcept {
  store(store(data_of(frame), hop.destination), hop.source);
  outgoing_.push_back(frame);
}

void DpdkLink::flush() noexcept {
  if (outgoing_.empty()) return;
  const size_t sent = port_.transmit(outgoing_);
  outgoing_.erase(outgoing_.begin(), outgoing_.begin() + static_cast<ptrdiff_t>(sent));
  if (sent > 0) stalled_since_ = kNever;
}

void DpdkLink::drop(std::vector<rte_mbuf*>& frames) noexcept {
  counters_.count(LinkKind::kDpdk, Traffic::kTxDropped, frames.size());
  rte_pktmbuf_free_bulk(frames.data(), frames.size());
  frames.clear();
}

size_t DpdkLink::receive(PacketSink& sink) noexcept {
  std::array<rte_mbuf*, kRxBurst> frames;
  const size_t count = port_.receive(frames);
  for (rte_mbuf* frame : std::span(frames).first(count)) {
    if (rte_pktmbuf_linearize(frame) == 0) take_frame({data_of(frame), frame->data_len}, sink);
  }
  rte_pktmbuf_free_bulk(frames.data(), count);
  return count;
}

void DpdkLink::take_frame(ConstBytes bytes, PacketSink& sink) noexcept {
  const auto frame = wire::parse_frame(bytes);
  if (!frame && frame.error() == wire::FrameError::kNotRoce) {
    if (twin_) twin_->write(bytes);
    return;
  }
  const Interface* interface = find_interface(bytes);
  if (interface == nullptr) return;  // A switch has flooded it.
  if (!frame) {
    const bool is_corrupt = frame.error() == wire::FrameError::kBadIcrc;
    return counters_.count(is_corrupt ? Counter::kDroppedBadIcrc : Counter::kDroppedMalformed);
  }
  wire::Path arrival = frame->path;
  arrival.ifindex = interface->ifindex;
  arrival.device = config_.device;
  arrival.port = config_.port;
  counters_.count_received(LinkKind::kDpdk, frame->packet.size());
  sink.deliver(arrival, frame->packet);
}

const Interface* DpdkLink::find_interface(ConstBytes frame) const noexcept {
  const auto destination = load<wire::MacAddress>(frame.data());
  const bool is_multicast = (destination[0] & 1) != 0;
  const auto found = std::ranges::find_if(interfaces_, [&](const Interface& interface) {
    return interface.vlan == 0 && (is_multicast || interface.mac == destination);
  });
  return found != interfaces_.end() ? &*found : nullptr;
}

void DpdkLink::set_interfaces(std::vector<Interface> interfaces, uint32_t mtu) {
  interfaces_ = std::move(interfaces);
  next_hops_.doubt_all();
  port_.set_mtu(mtu);
}

void DpdkLink::set_next_hop(const NextHopKey& key, const NextHop& hop) {
  for (rte_mbuf* frame : next_hops_.learn(key, hop)) enqueue(frame, hop);
}

void DpdkLink::forward_from_twin() noexcept {
  for (size_t count = 0; twin_ && count < kRxBurst && outgoing_.size() < kMaxOutgoing; ++count) {
    rte_mbuf* frame = port_.allocate();
    const size_t size = frame != nullptr ? twin_->read({data_of(frame), Ethdev::kFrameRoom}) : 0;
    if (size == 0) return rte_pktmbuf_free(frame);
    set_size(frame, size);
    outgoing_.push_back(frame);
  }
}

Instant DpdkLink::maintain(Instant now) {
  std::vector<rte_mbuf*> expired;
  const Instant next = std::min(port_.maintain(now), next_hops_.maintain(now, expired));
  drop(expired);
  if (twin_) twin_->set_carrier(port_.has_carrier());
  stalled_since_ = has_backlog() ? std::min(stalled_since_, now) : kNever;
  if (has_backlog() && now - stalled_since_ > kStallPatience) drop(outgoing_);
  return next;
}

}  // namespace softrnic::link::dpdk
