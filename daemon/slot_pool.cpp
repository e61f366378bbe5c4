#include "daemon/slot_pool.h"

#include <algorithm>
#include <random>

#include "base/log.h"
#include "base/random.h"
#include "control/message.h"
#include "dataplane/link/ring/slot_lifecycle.h"

namespace softrnic::daemon {

// The order of the ranges is random, so that nobody can guess a QP number from an earlier one.
SlotPool::SlotPool(const link::FabricMemory& memory, link::Waker& waker, EventLoop& loop)
    : memory_(memory), waker_(waker), loop_(loop) {
  for (size_t slot = 1; slot < memory.slot_count(); ++slot)
    free_slots_.insert(free_slots_.end(), slot);
  for (size_t range = 1; range < wire::kQpRanges - 1; ++range) free_ranges_.push_back(range);
  std::ranges::shuffle(free_ranges_, std::minstd_rand(unpredictable_seed()));
  for (const wire::Qpn ours : {wire::kManagementQp, wire::kMulticastQp})
    memory.set_owner(ours.range(), link::kDaemonSlot);
}

void SlotPool::take_back(link::Slot slot, Fd owners_socket) noexcept try {
  link::close_slot(memory_, slot);
  Closed& closed = closed_.emplace_back();
  closed.slot = slot;
  closed.owners_socket = std::move(owners_socket);
  next_try_ = Instant();
  if (!closed.owners_socket) return;
  ::shutdown(closed.owners_socket.get(), SHUT_WR);
  const auto on_hang_up = [this, &closed] {
    closed.watch.reset();
    closed.owners_socket.reset();
    next_try_ = Instant();
  };
  closed.watch.emplace(loop_, closed.owners_socket.get(), on_hang_up, EPOLLRDHUP);
} catch (const std::exception& error) {
  log::error("a slot of the fabric is lost: {}", error.what());
}

Instant SlotPool::run_timers(Instant now) {
  if (now < next_try_) return next_try_;
  next_try_ = kNever;
  for (auto closed = closed_.begin(); closed != closed_.end();) {
    if (!closed->owners_socket && closed->next_try <= now) {
      if (try_free_slot(memory_, closed->slot,
                        [this](link::Slot reader) { waker_.wake(reader); })) {
        free_slots_.insert(closed->slot);
        closed = closed_.erase(closed);
        continue;
      }
      closed->next_try = now + closed->interval;
      closed->interval = std::min<Duration>(2 * closed->interval, 2s);
    }
    if (!closed->owners_socket) next_try_ = std::min(next_try_, closed->next_try);
    ++closed;
  }
  return next_try_;
}

SlotPool::Lease::Lease(SlotPool& pool) : pool_(pool) {
  if (pool.free_slots_.empty()) {
    const size_t count = pool.memory_.slot_count();
    fail(ENOMEM, "the fabric has room for {} open devices: close some, or {}", count - 1,
         count < link::kMaxSlots ? "raise `ulimit -f`" : "use another --fabric");
  }
  slot_ = *pool.free_slots_.begin();
  wakeup_socket_ = link::open_slot(pool.memory_, slot_);
  pool.free_slots_.erase(slot_);
}

wire::QpRange SlotPool::Lease::add_range(bool is_needed) {
  if (pool_.free_ranges_.size() <= (is_needed ? 0 : wire::kQpRanges * 3 / 4))
    fail(ENOMEM, "the fabric has no QP numbers left: close some devices, or use another --fabric");
  ranges_.push_back(pool_.free_ranges_.front());
  pool_.free_ranges_.pop_front();
  pool_.memory_.set_owner(ranges_.back(), slot_);
  return ranges_.back();
}

SlotPool::Lease::~Lease() {
  for (const wire::QpRange range : ranges_) {
    pool_.memory_.set_owner(range, link::kNoSlot);
    pool_.free_ranges_.push_back(range);
  }
  pool_.take_back(slot_, std::move(owners_socket_));
}

}  // namespace softrnic::daemon
