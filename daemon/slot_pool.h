#pragma once

#include <deque>

#include "dataplane/link/ring/fabric_memory.h"

namespace softrnic::daemon {

// Lends out the slots of a fabric, oldest first, so that a stale QP number stays wrong for long.
class SlotPool {
 public:
  class Lease {
   public:
    // Throws ENOMEM if all slots are taken.
    explicit Lease(SlotPool& pool);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    wire::Slot slot() const { return slot_; }
    const link::Counters& counters() const { return pool_.memory_.state(slot_).counters; }
    const link::LateAck& late_ack() const { return pool_.memory_.state(slot_).late_ack; }
    Fd take_doorbell() { return std::move(doorbell_); }

   private:
    SlotPool& pool_;
    wire::Slot slot_ = 0;
    Fd doorbell_;
  };

  explicit SlotPool(link::FabricMemory& memory);

  Instant next_deadline() const { return closed_.empty() ? kNever : closed_.front().first; }
  void run_timers(Instant now);

 private:
  link::FabricMemory& memory_;
  std::deque<wire::Slot> free_;
  std::deque<std::pair<Instant, wire::Slot>> closed_;  // Until then, their rings are kept.
};

}  // namespace softrnic::daemon
