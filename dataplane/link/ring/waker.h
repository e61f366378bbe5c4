#pragma once

#include <set>

#include "dataplane/link/ring/fabric_memory.h"

namespace softrnic::link {

// Wakes the owners of other slots, and lets them wake this one. A wake-up is a datagram, not a
// futex, so that a sleeper can wait for the network as well. One thread at a time uses it, except
// where noted.
class Waker {
 public:
  Waker(const FabricMemory& memory, Slot self, Fd socket) noexcept
      : memory_(memory), state_(memory.state(self)), socket_(make_private(std::move(socket))) {}

  // To sleep: ask for a wake-up, look at the rings once more, and poll socket() for input.
  void want_wakeup(bool is_wanted) noexcept;
  int socket() const noexcept { return socket_.get(); }
  // Takes one wake-up off the socket. Any thread may call it.
  void acknowledge() const noexcept;

  // Does nothing unless that slot has asked for it.
  void wake(Slot slot) noexcept {
    if (memory_.state(slot).sleep_number.load() != 0) wake_sleeper(slot);
  }
  // A wake-up that the kernel had no memory or descriptor for stays owed until retry() succeeds.
  bool owes_wakeups() const noexcept { return !owed_.empty(); }
  void retry() noexcept;

 private:
  void wake_sleeper(Slot slot) noexcept;
  bool send_to(const SlotState& sleeper) const noexcept;

  const FabricMemory& memory_;
  SlotState& state_;
  Fd socket_;
  uint32_t sleeps_ = 0;
  std::set<Slot> owed_;
};

}  // namespace softrnic::link
