#include "daemon/slot_pool.h"

#include "base/random.h"

namespace softrnic::daemon {
namespace {

// The first slot and the last are the daemon's.
constexpr wire::Slot kLendable = wire::kSlots - 2;

// A process's last packets outlive it for this long, for a reader that is waiting for a core.
constexpr Duration kGrace = 5s;

}  // namespace

// The first slot is random, so that a new daemon does not hand out its predecessor's QP numbers.
SlotPool::SlotPool(link::FabricMemory& memory) : memory_(memory) {
  const uint64_t start = unpredictable_seed() % kLendable;
  for (wire::Slot i = 0; i < kLendable; ++i) free_.push_back(1 + (start + i) % kLendable);
}

void SlotPool::run_timers(Instant now) {
  for (; !closed_.empty() && closed_.front().first <= now; closed_.pop_front()) {
    memory_.reclaim_slot(closed_.front().second);
    free_.push_back(closed_.front().second);
  }
}

SlotPool::Lease::Lease(SlotPool& pool) : pool_(pool) {
  if (pool.free_.empty()) pool.run_timers(pool.next_deadline());
  if (pool.free_.empty()) {
    fail(ENOMEM, "a fabric has at most {} open devices: close some, or use another --fabric",
         kLendable);
  }
  slot_ = pool.free_.front();
  doorbell_ = pool.memory_.open_slot(slot_);
  pool.free_.pop_front();
}

SlotPool::Lease::~Lease() {
  pool_.memory_.close_slot(slot_);
  pool_.closed_.emplace_back(Clock::now() + kGrace, slot_);
}

}  // namespace softrnic::daemon
