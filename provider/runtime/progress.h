#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <optional>

#include "base/scheduling.h"
#include "base/spin_lock.h"
#include "provider/runtime/datapath.h"

namespace softrnic::provider {

// Decides who runs an engine: the program's threads when they post and poll, and a thread of ours
// when they do not. It is also the engine's lock.
//
// Our thread sleeps until a peer rings its doorbell. That costs the peer a system call, so a
// program that polls steadily takes a lease, which turns the doorbell off. Nothing tells us when a
// program stops polling, so during a lease the thread wakes each millisecond to look.
class Progress {
 public:
  // `on_notice` runs in our thread, without the lock, when a notice has come. Once it has
  // returned false, it is not called again.
  Progress(Datapath& datapath, Datapath::Attachment& attachment, std::function<bool()> on_notice);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // `on_notice` may run from the one to the other.
  void start();
  void stop() noexcept;

  // For the control path, which goes before the data path.
  void lock() noexcept;
  void unlock() noexcept;

  // None of these three waits for the lock.
  void on_posted(queue::WorkQueues& qp) noexcept;
  void on_empty_poll() noexcept;
  void on_armed() noexcept;

  // Takes in what has arrived, and sends the ACKs for it.
  void drain() noexcept;

 private:
  using Activity = queue::Engine::Activity;

  bool try_lock() noexcept { return waiters_.load() == 0 && lock_.try_lock(); }
  void leave(Activity activity, Instant now) noexcept;
  Instant next_due(const Activity& activity, Instant now) const noexcept;
  void note_poll(Instant now) noexcept;
  void yield_now_and_then(bool is_fruitless) noexcept;

  void serve() noexcept;
  void choose_cpus(Instant now) noexcept;
  bool lease_holds(Instant now) const noexcept;
  // Returns when the next turn is due.
  Instant take_turn(Instant now) noexcept;
  void sleep(Instant deadline) noexcept;

  Datapath& datapath_;
  queue::Engine& engine_;
  link::RingLink& rings_;
  int notices_;
  std::function<bool()> on_notice_;

  alignas(kCacheLine) SpinLock lock_;
  std::atomic<unsigned> waiters_ = 0;
  std::atomic<bool> is_leased_ = false;
  std::atomic<Instant> last_poll_{};
  std::atomic<Instant> no_lease_until_{};
  std::atomic<Instant> armed_until_{};
  std::atomic<unsigned> fruitless_polls_ = 0;
  std::atomic<bool> shares_core_ = false;

  // Under the lock.
  Instant last_call_;
  int poster_cpu_ = kNoCpu;
  unsigned steady_polls_ = 0;
  Instant thread_wakes_at_;  // In the past while the thread is awake, or has been woken.

  // The thread's.
  alignas(kCacheLine) std::atomic<bool> is_stopping_ = false;
  Instant spin_until_;
  int cpu_to_avoid_ = kNoCpu;
  int avoided_cpu_ = kNoCpu;
  Instant next_move_;
  bool is_doorbell_ringing_ = false;
  std::vector<pollfd> waits_;
  std::optional<pthread_t> thread_;
};

}  // namespace softrnic::provider
