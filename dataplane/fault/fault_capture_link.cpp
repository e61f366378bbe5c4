#include "dataplane/fault/fault_capture_link.h"

#include "base/log.h"
#include "dataplane/wire/cm_messages.h"

namespace softrnic::link {
namespace {

using Action = FaultRule::Action;
using Kind = FaultRule::Kind;

constexpr Duration kDetour = 500us;  // Of a reordered packet.
// Beyond these the sender is held back, as by a full link.
constexpr size_t kMaxHeld = 4096;
constexpr size_t kMaxOverdue = 64;
constexpr Duration kLongestQueue = 2ms;

Kind kind_of(const wire::Packet& packet) {
  using enum wire::Operation;
  if (packet.destination() == wire::kManagementQp) return Kind::kCm;
  switch (packet.info().operation) {
    case kSend: return Kind::kSend;
    case kWrite: return Kind::kWrite;
    case kRead: return Kind::kRead;
    case kReadResponse: return Kind::kReadResponse;
    case kCongestionNotice: return Kind::kCnp;
    case kAtomicAcknowledge: return Kind::kAck;
    case kAcknowledge:
      return packet.aeth.syndrome.kind() == wire::Syndrome::Kind::kAck ? Kind::kAck : Kind::kNak;
    default: return Kind::kAtomic;
  }
}

uint16_t cm_attribute_of(const wire::Packet& packet) {
  const auto mad = wire::parse_mad(packet);
  if (!mad) return 0;
  return std::visit([]<typename Message>(const Message&) { return Message::kAttribute; },
                    mad->message);
}

bool matches(const FaultRule& rule, const wire::Packet& packet) {
  if (!rule.is_for_packets() || rule.action == Action::kReset) return false;
  if (rule.qp != 0 && rule.qp != packet.destination().value()) return false;
  if (rule.kind == Kind::kOpcode) return rule.code == packet.bth.opcode.code();
  if (rule.kind == Kind::kCmMessage) return rule.code == cm_attribute_of(packet);
  return rule.kind == Kind::kAny || rule.kind == kind_of(packet);
}

}  // namespace

class FaultCaptureLink::Inlet final : public PacketSink {
 public:
  Inlet(const FaultCaptureLink& link, PacketSink& sink) : fault_link_(link), sink_(sink) {}

  void deliver(const wire::Path& arrival, ConstBytes packet) noexcept override {
    const wire::RunId run = fault_link_.config_.run;
    if (fault_link_.faults_.strikes(Action::kPortDown, run, arrival.device)) return;
    if (arrival.run != run) fault_link_.capture(arrival, run, packet);  // Else its sender has.
    sink_.deliver(arrival, packet);
  }

 private:
  const FaultCaptureLink& fault_link_;
  PacketSink& sink_;
};

size_t FaultCaptureLink::receive(PacketSink& sink) noexcept {
  if (!is_active()) return inner_.receive(sink);
  Inlet inlet(*this, sink);
  return inner_.receive(inlet);
}

bool FaultCaptureLink::may_lose(const wire::Path& path) const noexcept {
  bool has_rule = false;
  faults_.for_each(config_.run, config_.device, [&](const FaultTable::Entry& entry) {
    has_rule |= entry.rule.is_for_packets();
  });
  return has_rule || inner_.may_lose(path);
}

std::byte* FaultCaptureLink::reserve_own(const wire::Path& path, size_t size) noexcept try {
  const Instant now = Clock::now();
  const bool is_stuck = held_.size() >= kMaxOverdue && next_deadline() < now - kDetour;
  const bool is_short = size <= sizeof(wire::Bth) + sizeof(wire::Aeth);  // An ACK must not wait.
  if (held_.size() >= kMaxHeld || (!is_short && (is_stuck || link_free_at_ > now + kLongestQueue)))
    return nullptr;
  reserved_.path = path;
  if (config_.run != 0) reserved_.path.run = config_.run;
  reserved_.bytes.resize(size);
  return reserved_.bytes.data();
} catch (const std::bad_alloc&) {
  return nullptr;
}

void FaultCaptureLink::commit_own() noexcept try {
  const Instant now = Clock::now();
  wire::Path& path = reserved_.path;
  if (faults_.strikes(Action::kPortDown, path.run, path.device)) return;
  const FaultEffects effects = decide(now);
  if (effects.has(Action::kDrop)) return;
  if (effects.has(Action::kEcn)) path.traffic_class |= wire::Path::kCongested;
  path.is_corrupt = effects.has(Action::kCorrupt);
  const Instant due = now + effects.delay + (effects.has(Action::kReorder) ? kDetour : 0s);
  if (effects.has(Action::kDuplicate)) held_.emplace(due, reserved_);
  held_.emplace(due, std::move(reserved_));
} catch (const std::exception& error) {
  log::error("a packet was lost: {}", error.what());
}

FaultEffects FaultCaptureLink::decide(Instant now) {
  FaultEffects effects;
  const auto packet = wire::parse_packet(reserved_.bytes);
  if (!packet || faults_.is_empty()) return effects;
  const uint64_t key = packet->destination().value() * 2 + (packet->info().is_response() ? 1 : 0);
  const uint64_t packet_id = kind_of(*packet) == Kind::kCm
                                 ? packet_id_of(uint64_t{cm_attribute_of(*packet)} << 32, {})
                                 : packet_id_of(key, packet->psn());
  faults_.for_each(reserved_.path.run, reserved_.path.device, [&](FaultTable::Entry& entry) {
    if (matches(entry.rule, *packet) && entry.hits(packet_id))
      effects.add(entry.rule, reserved_.bytes.size(), now, link_free_at_);
  });
  return effects;
}

uint64_t FaultCaptureLink::packet_id_of(uint64_t flow_key, wire::Psn psn) {
  constexpr uint32_t kRemembered = 4096;  // More than a window.
  Flow& flow = flows_.try_emplace(flow_key, Flow{flows_.size(), psn}).first->second;
  const uint32_t place = wire::Psn(psn - flow.first).value();
  flow.attempts.erase(wire::Psn(place - kRemembered).value());
  return flow.number << 40 | uint64_t{flow.attempts[place]++} << 24 | place;
}

void FaultCaptureLink::release(Instant until) noexcept {
  for (; !held_.empty() && next_deadline() <= until; held_.erase(held_.begin())) {
    const auto& [path, bytes] = held_.begin()->second;
    std::byte* buffer = inner_.reserve(path, wire::peek_destination(bytes), bytes.size());
    if (buffer == nullptr) return;
    std::ranges::copy(bytes, buffer);
    capture(path, path.run, bytes);
    inner_.commit();
  }
}

void FaultCaptureLink::capture(const wire::Path& path, wire::RunId run,
                               ConstBytes packet) const noexcept {
  Capture* file = config_.capture_of ? config_.capture_of(run) : nullptr;
  if (file != nullptr) file->add_packet(path, packet);
}

}  // namespace softrnic::link
