#include "tests/sim/network.h"

#include <algorithm>

namespace softrnic::sim {

Port::Port(Network& network, Node& node, const Attachment& attachment)
    : network_(network), node_(node), attachment_(attachment) {
  network_.ports_.push_back(this);
}

Port::~Port() { std::erase(network_.ports_, this); }

std::byte* Port::reserve(const wire::Path& path, wire::Qpn /*destination*/, size_t size) noexcept {
  if (committed_.size() + departures_.size() >= network_.conditions_.room) return nullptr;
  // A real link lends dirty buffers, so a byte that the sender fails to write must show.
  reserved_ = {.path = path, .bytes = Data(size, std::byte{0xa5})};
  return reserved_.bytes.data();
}

void Port::commit() noexcept { committed_.push_back(std::move(reserved_)); }

void Port::flush() noexcept {
  for (Transmission& transmission : committed_) {
    departures_.push_back(network_.now_ + network_.conditions_.delay);
    network_.carry(std::move(transmission));
  }
  committed_.clear();
}

size_t Port::receive(link::PacketSink& sink) noexcept {
  constexpr size_t kBurst = 32;
  size_t count = 0;
  for (; count < kBurst && !arrived_.empty(); ++count) {
    const Transmission& transmission = *arrived_.front();
    arrived_.pop_front();
    ++packets_read_;
    room_taken_ -= link::room_for_packet(transmission.bytes.size());
    wire::Path arrival = transmission.path;
    arrival.ifindex = attachment_.ifindex;
    arrival.device = attachment_.device;
    if (arrival.destination.is_multicast()) arrival.loopback = arrival.source == address();
    sink.deliver(arrival, transmission.bytes);
  }
  return count;
}

bool Port::is_in_transit(const wire::Path& path, wire::Qpn destination,
                         link::Receipt& receipt) noexcept {
  for (const Port* port : network_.ports_) {
    if (!path.loopback || !port->accepts(path, destination)) continue;
    if (!receipt.last_request) receipt.last_request = port->packets_read_ + port->arrived_.size();
    return port->packets_read_ < *receipt.last_request;
  }
  return false;
}

size_t Port::receive_room(const wire::Path& path) const noexcept {
  return network_.conditions_.receive_room.value_or(Link::receive_room(path));
}

bool Port::accepts(const wire::Path& path, wire::Qpn destination) const {
  if (path.destination.is_multicast()) return groups_.contains(path.destination);
  return path.destination == address() && destination.range() == attachment_.range;
}

Network::Network(const Conditions& conditions)
    : conditions_(conditions), random_(conditions.seed) {}

void Network::drop(unsigned count, std::function<bool(const wire::Packet&)> is_chosen) {
  hook_ = [count, is_chosen = std::move(is_chosen)](const Transmission& transmission) mutable {
    if (count == 0 || !is_chosen(transmission.packet())) return Action::kPass;
    --count;
    return Action::kDrop;
  };
}

void Network::inject(const wire::Path& path, Data bytes) {
  injected_.push_back({now_, path, std::move(bytes)});
  in_flight_.emplace(now_ + conditions_.delay, &injected_.back());
}

void Network::carry(Transmission transmission) {
  transmission.time = now_;
  wire::Path& path = transmission.path;
  const Duration backlog = backlog_of(path.destination);
  if (backlog > conditions_.drops_above * conditions_.packet_time) return;
  busy_until_[path.destination] = now_ + backlog + conditions_.packet_time;
  if (path.has_ecn() && backlog > conditions_.marks_above * conditions_.packet_time) {
    path.traffic_class |= wire::Path::kCongested;
  }
  const Transmission& sent = history_.emplace_back(std::move(transmission));
  if ((hook_ && hook_(sent) == Action::kDrop) || random_.chance(conditions_.loss)) return;
  const auto detour = [&] { return conditions_.detour * (1 + random_.below(1000)) / 1000; };
  const Instant due = now_ + backlog + conditions_.delay;
  in_flight_.emplace(random_.chance(conditions_.reordering) ? due + detour() : due, &sent);
  if (random_.chance(conditions_.duplication)) in_flight_.emplace(due + detour(), &sent);
}

void Network::hand_over(const Transmission& transmission) {
  const wire::Qpn destination = wire::peek_destination(transmission.bytes);
  for (Port* port : ports_) {
    if (!port->accepts(transmission.path, destination)) continue;
    if (!transmission.path.loopback &&
        port->room_taken_ > conditions_.receive_room.value_or(SIZE_MAX)) {
      ++port->overruns_;
      continue;
    }
    port->room_taken_ += link::room_for_packet(transmission.bytes.size());
    port->arrived_.push_back(&transmission);
  }
}

void Network::run_nodes() {
  while (!in_flight_.empty() && in_flight_.begin()->first <= now_) {
    hand_over(*in_flight_.begin()->second);
    in_flight_.erase(in_flight_.begin());
  }
  for (bool is_busy = true; is_busy;) {
    is_busy = false;
    for (Port* port : ports_) {
      auto& departures = port->departures_;
      while (!departures.empty() && departures.front() <= now_) departures.pop_front();
      if (!port->paused_ && (port->node_.run(now_) || !port->arrived_.empty())) is_busy = true;
    }
  }
}

Instant Network::next_event() const {
  Instant next = in_flight_.empty() ? kNever : in_flight_.begin()->first;
  for (const Port* port : ports_) {
    if (!port->departures_.empty()) next = std::min(next, port->departures_.front());
    if (!port->paused_) next = std::min(next, port->node_.deadline());
  }
  return next;
}

bool Network::run_until(const std::function<bool()>& is_done, Duration limit) {
  const Instant end = now_ + limit;
  for (run_nodes(); !is_done(); run_nodes()) {
    if (now_ == end) return false;
    now_ = std::clamp(next_event(), now_, end);
  }
  return true;
}

bool Network::run_until_idle(Duration limit) {
  return run_until([this] { return next_event() == kNever; }, limit);
}

void Network::run_for(Duration duration) {
  (void)run_until([] { return false; }, duration);
}

}  // namespace softrnic::sim
