#pragma once

#include <sys/un.h>

#include <bit>

#include "base/fd.h"
#include "base/mapping.h"
#include "base/phrase.h"
#include "dataplane/fault/fault_table.h"
#include "dataplane/link/counters.h"
#include "dataplane/link/ring/ring.h"
#include "dataplane/wire/numbers.h"
#include "dataplane/wire/transport_headers.h"

namespace softrnic::link {

// A set of slots that any process may add to.
class SlotSet {
 public:
  void insert(wire::Slot slot) noexcept {
    words_[slot / 64].fetch_or(uint64_t{1} << slot % 64);
    used_words_.fetch_or(uint64_t{1} << slot / 64);
  }

  // Empties the set. That costs one load if it is empty already.
  template <typename Visit>
  void take_each(Visit visit) {
    if (used_words_.load() == 0) return;
    for (uint64_t used = used_words_.exchange(0); used != 0; used &= used - 1) {
      const int word = std::countr_zero(used);
      for (uint64_t bits = words_[word].exchange(0); bits != 0; bits &= bits - 1) {
        visit(static_cast<wire::Slot>(word * 64 + std::countr_zero(bits)));
      }
    }
  }

 private:
  std::atomic<uint64_t> used_words_;
  std::array<std::atomic<uint64_t>, wire::kSlots / 64> words_;
};

// An ACK that its engine holds back. If the process ends first, the daemon sends it.
struct LateAck {
  std::atomic<bool> is_owed;
  wire::Path path;
  std::array<std::byte, sizeof(wire::Bth) + sizeof(wire::Aeth)> packet;
};

// What the other members of a fabric see of one slot.
struct SlotState {
  // The daemon's. The generation is odd while the slot has an owner.
  alignas(kCacheLine) std::atomic<uint32_t> generation;
  uint32_t doorbell_size;
  sockaddr_un doorbell;

  // The owner sets it before it sleeps, and the first to ring the doorbell clears it.
  alignas(kCacheLine) std::atomic<bool> wants_doorbell;
  alignas(kCacheLine) SlotSet knocking;  // Writers of rings that the owner is not watching.
  SlotSet peers;                         // All with whom it has a ring, in either direction.
  alignas(kCacheLine) Counters counters;
  LateAck late_ack;
  std::atomic<uint32_t> note_author;
  Phrase note;

  bool is_live() const noexcept { return generation.load(std::memory_order_acquire) % 2 == 1; }
};

// The shared memory of a fabric: a table of slots, the faults, and a ring for each pair of them.
// The file is sparse, so a ring needs no setting up and costs nothing until it is used.
class FabricMemory {
 public:
  static FabricMemory create();
  explicit FabricMemory(Fd file);

  const Fd& file() const noexcept { return file_; }
  SlotState& state(wire::Slot slot) const noexcept { return states_.as<SlotState>()[slot]; }
  FaultTable& faults() const noexcept {
    return *reinterpret_cast<FaultTable*>(states_.as<SlotState>() + wire::kSlots);
  }
  Mapping map_ring(wire::Slot from, wire::Slot to) const noexcept;

  // These are for the daemon. open_slot() returns the owner's doorbell, a datagram socket.
  Fd open_slot(wire::Slot slot);
  void close_slot(wire::Slot slot) noexcept;
  // Frees the rings of a closed slot. Call it some time later: what it wrote may still be unread.
  void reclaim_slot(wire::Slot slot) noexcept;

 private:
  Fd file_;
  Mapping states_;
};

}  // namespace softrnic::link
