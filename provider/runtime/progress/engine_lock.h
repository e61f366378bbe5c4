#pragma once

#include "base/spin_lock.h"
#include "base/time.h"

namespace softrnic::provider {

// An engine's lock. The data path only tries it, and fails while the control path waits, so that
// pollers cannot starve a call such as ibv_modify_qp().
template <typename Host>
class EngineLock {
 public:
  bool try_lock() noexcept { return waiters_.load() == 0 && take(); }

  // Returns false if the lock was still held at `give_up`.
  bool lock(Host& host, Instant give_up) noexcept {
    constexpr unsigned kSpinsBeforeYielding = 64;
    waiters_.fetch_add(1);
    bool is_taken = take();
    for (unsigned spins = 0; !is_taken && host.now() < give_up; ++spins) {
      spins < kSpinsBeforeYielding ? cpu_relax() : host.yield();
      is_taken = take();
    }
    waiters_.fetch_add(-1);
    return is_taken;
  }

  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

 private:
  bool take() noexcept { return !is_held_.load() && !is_held_.exchange(true); }

  typename Host::template Atomic<bool> is_held_{false};
  typename Host::template Atomic<int> waiters_{0};
};

}  // namespace softrnic::provider
