#pragma once

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/time.h"

namespace softrnic {

inline constexpr int kNoCpu = -1;

// Lets the calling thread run on any CPU but that one, whatever it has inherited.
void unpin_thread(int avoided_cpu = kNoCpu) noexcept;

// For a thread that sleeps often and must then run at once, though others spin on every core.
void ask_for_prompt_wakeups() noexcept;

// A thread that starts meanwhile takes no signal that is meant for the program, only its own
// faults.
class SignalsBlocked {
 public:
  SignalsBlocked() noexcept;
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Yielding is the cheapest way to wait for a thread that may need our core. But a yield to one that
// only spins costs a whole time slice, after which it is better to sleep for a while.
class Yielder {
 public:
  bool pays(Instant now) const noexcept { return now >= paused_until_.load(); }
  // Returns the time afterwards.
  Instant yield(Instant now) noexcept;

 private:
  std::atomic<Instant> paused_until_{};
  std::atomic<Duration> pause_{};
};

// Before a sleep on input that is due at once: waking an idle core takes longer than most answers
// do. It returns when there is input, or after some microseconds, in which others may use the core.
void look_briefly(int fd) noexcept;

// Whether a thread of this process is running, or waiting for a core.
bool is_runnable(pid_t thread) noexcept;

}  // namespace softrnic
