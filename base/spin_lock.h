#pragma once

#include <sched.h>

#include <atomic>

namespace softrnic {

inline void cpu_relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Orders an earlier store before a later load, which both sides of a "set my flag, then look at
// yours" handshake need.
inline void full_fence() noexcept {
#if defined(__SANITIZE_THREAD__)
  static std::atomic<int> stand_in;  // ThreadSanitizer does not model fences.
  stand_in.fetch_add(0);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// For short critical sections. A waiter soon yields, since the holder may need its core.
class SpinLock {
 public:
  bool try_lock() noexcept { return !held_.load() && !held_.exchange(true); }
  void lock() noexcept {
    constexpr unsigned kSpinsBeforeYielding = 64;
    for (unsigned spins = 0; !try_lock(); ++spins) {
      if (spins < kSpinsBeforeYielding) {
        cpu_relax();
      } else {
        ::sched_yield();
      }
    }
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace softrnic
