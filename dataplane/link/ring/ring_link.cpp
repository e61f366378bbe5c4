#include "dataplane/link/ring/ring_link.h"

#include <algorithm>

#include "base/spin_lock.h"
#include "dataplane/wire/packet.h"

namespace softrnic::link {
namespace {

using wire::Slot;

constexpr size_t kBurst = 64;

// A busy ring is polled, so that its writer never touches a line that other writers share. One that
// stays empty for this long is left alone, so that polling does not slow down as peers come and go.
constexpr uint32_t kIdlePollsBeforeUnwatching = 4096;

}  // namespace

RingLink::RingLink(const FabricMemory& memory, Slot self, Fd doorbell)
    : memory_(memory),
      self_(self),
      state_(memory.state(self)),
      doorbell_(std::move(doorbell)),
      outgoing_(wire::kSlots),
      discarded_(wire::kMaxPacketSize),
      incoming_(wire::kSlots) {
  unannounced_.reserve(wire::kSlots);
  watched_.reserve(wire::kSlots);
}

std::byte* RingLink::reserve_for(Slot to, const wire::Path& path, size_t size) noexcept {
  reserved_ = open_outgoing(to);
  reserved_slot_ = to;
  reserved_loopback_size_ = path.loopback ? size : 0;
  return reserved_ != nullptr ? reserved_->writer.reserve(path, size) : discarded_.data();
}

RingLink::Outgoing* RingLink::open_outgoing(Slot to) noexcept {
  Outgoing& outgoing = outgoing_[to];
  const uint32_t generation = memory_.state(to).generation.load(std::memory_order_acquire);
  if (generation % 2 == 0) return nullptr;
  if (generation == outgoing.generation) return &outgoing;

  if (!outgoing.ring) outgoing.ring = memory_.map_ring(self_, to);
  if (!outgoing.ring) return nullptr;
  state_.peers.insert(to);
  memory_.state(to).peers.insert(self_);
  outgoing.writer = RingWriter(*outgoing.ring.as<Ring>());
  outgoing.generation = generation;
  return &outgoing;
}

void RingLink::commit() noexcept {
  if (reserved_ == nullptr) return counters().count(LinkKind::kRing, Traffic::kTxDropped);
  reserved_->writer.commit();
  if (reserved_loopback_size_ > 0) counters().count_sent(LinkKind::kRing, reserved_loopback_size_);
  if (!std::exchange(reserved_->is_unannounced, true)) unannounced_.push_back(reserved_slot_);
}

bool RingLink::forward(Slot to, const wire::Path& path, ConstBytes packet) noexcept {
  std::byte* buffer = reserve_for(to, path, packet.size());
  if (buffer == nullptr || reserved_ == nullptr) return false;
  std::memcpy(buffer, packet.data(), packet.size());
  commit();
  return true;
}

void RingLink::flush() noexcept {
  if (unannounced_.empty()) return;
  for (const Slot to : unannounced_) outgoing_[to].writer.publish();
  full_fence();  // Either the reader sees the records, or we see that it has stopped looking.
  for (const Slot to : unannounced_) {
    Outgoing& outgoing = outgoing_[to];
    outgoing.is_unannounced = false;
    if (!outgoing.ring.as<Ring>()->is_watched.load()) memory_.state(to).knocking.insert(self_);
    wake(to);
  }
  unannounced_.clear();
}

size_t RingLink::receive(PacketSink& sink) noexcept {
  state_.knocking.take_each([this](Slot from) { watch(from); });
  size_t received = 0;
  for (size_t turns = watched_.size(); turns > 0 && received < kBurst; --turns) {
    if (next_watched_ >= watched_.size()) next_watched_ = 0;
    const Slot from = watched_[next_watched_];
    received += receive_from(from, sink, kBurst - received);
    if (stops_watching(incoming_[from])) {
      watched_.erase(watched_.begin() + static_cast<ptrdiff_t>(next_watched_));
    } else {
      ++next_watched_;
    }
  }
  return received;
}

size_t RingLink::receive_from(Slot from, PacketSink& sink, size_t limit) noexcept {
  Incoming& incoming = incoming_[from];
  Ring& ring = *incoming.ring.as<Ring>();
  RingReader reader(ring);
  size_t received = 0;
  for (; received < limit; ++received) {
    const ConstBytes packet = reader.next();
    if (packet.size() < sizeof(wire::Bth)) break;
    if (ring.path.loopback) counters().count_received(LinkKind::kRing, packet.size());
    sink.deliver(ring.path, packet);
  }
  if (reader.finish()) wake(from);
  incoming.idle_polls = received > 0 ? 0 : incoming.idle_polls + 1;
  return received;
}

void RingLink::watch(Slot from) noexcept {
  Incoming& incoming = incoming_[from];
  if (!incoming.ring) incoming.ring = memory_.map_ring(from, self_);
  if (!incoming.ring) return;  // The writer knocks again with its next burst.
  incoming.ring.as<Ring>()->is_watched = true;
  incoming.idle_polls = 0;
  if (!std::exchange(incoming.is_watched, true)) watched_.push_back(from);
}

bool RingLink::stops_watching(Incoming& incoming) noexcept {
  if (incoming.idle_polls < kIdlePollsBeforeUnwatching) return false;
  Ring& ring = *incoming.ring.as<Ring>();
  ring.is_watched = false;
  incoming.is_watched = !is_empty(ring);  // A record may have come just before the writer saw that.
  return !incoming.is_watched;
}

bool RingLink::has_unread(const wire::Path& /*path*/, wire::Qpn destination) noexcept {
  const Outgoing* outgoing = open_outgoing(destination.slot());
  return outgoing != nullptr && outgoing->writer.has_unread();
}

void RingLink::leave_note(wire::Qpn author, const Phrase& note) noexcept {
  state_.note_author = 0;
  state_.note = note;
  state_.note_author = author.value();
}

Phrase RingLink::read_note(wire::Qpn author) const noexcept {
  const SlotState& state = memory_.state(author.slot());
  if (state.note_author != author.value()) return {};
  const Phrase note = state.note;
  return state.note_author == author.value() ? note : Phrase();
}

void RingLink::want_doorbell(bool wanted) noexcept {
  state_.wants_doorbell = wanted;
  full_fence();
}

void RingLink::silence_doorbell() noexcept {
  char chime = 0;
  sys::recv(doorbell_.get(), &chime, 1, MSG_DONTWAIT);
}

void RingLink::wake(Slot slot) const noexcept {
  SlotState& state = memory_.state(slot);
  if (state.wants_doorbell.load() && state.wants_doorbell.exchange(false)) ring_doorbell(state);
}

// The doorbell is a socket, not a futex, so that its owner can wait for the network as well.
void RingLink::ring_doorbell(const SlotState& state) const noexcept {
  const char chime = 0;
  sys::send(doorbell_.get(), &chime, 1, MSG_DONTWAIT, &state.doorbell, state.doorbell_size);
}

}  // namespace softrnic::link
