#pragma once

#include <deque>
#include <list>
#include <optional>
#include <set>
#include <vector>

#include "daemon/event_loop.h"
#include "dataplane/link/ring/waker.h"

namespace softrnic::daemon {

// Lends out the slots of a fabric, and the ranges of its QP numbers.
//
// A slot comes back only when no process can touch its memory any more: first its owner must have
// hung up, and then each reader of its rings must have finished. No timer cuts that short.
class SlotPool {
 public:
  class Lease {
   public:
    // Throws ENOMEM if all slots are taken.
    explicit Lease(SlotPool& pool);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    link::Slot slot() const { return slot_; }
    const link::Counters& counters() const { return pool_.memory_.state(slot_).counters; }
    const link::LateAck& late_ack() const { return pool_.memory_.state(slot_).late_ack; }
    Fd take_wakeup_socket() { return std::move(wakeup_socket_); }

    // Throws ENOMEM if there is none, or if it is not needed and they are getting scarce.
    wire::QpRange add_range(bool is_needed);
    const std::vector<wire::QpRange>& ranges() const { return ranges_; }

    // For an owner that may still be running: it keeps the other end of `socket` open for as long
    // as it uses the slot. It sees the end of our stream when the lease ends.
    void wait_for_hang_up(Fd socket) { owners_socket_ = std::move(socket); }

   private:
    SlotPool& pool_;
    link::Slot slot_ = 0;
    std::vector<wire::QpRange> ranges_;
    Fd wakeup_socket_;
    Fd owners_socket_;
  };

  SlotPool(const link::FabricMemory& memory, link::Waker& waker, EventLoop& loop);

  // Returns when to call again.
  Instant run_timers(Instant now);

 private:
  struct Closed {
    link::Slot slot = 0;
    Fd owners_socket;  // Until its owner has hung up.
    std::optional<EventLoop::Watch> watch;
    Duration interval = 5ms;
    Instant next_try;
  };

  void take_back(link::Slot slot, Fd owners_socket) noexcept;

  const link::FabricMemory& memory_;
  link::Waker& waker_;
  EventLoop& loop_;
  std::set<link::Slot> free_slots_;  // The lowest is lent first, which keeps the tables dense.
  std::deque<wire::QpRange> free_ranges_;  // Oldest first: a stale QP number stays wrong for long.
  std::list<Closed> closed_;
  Instant next_try_ = kNever;
};

}  // namespace softrnic::daemon
