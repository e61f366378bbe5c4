#pragma once

// Runs several threads one at a time, on a virtual clock, and switches between them where a seed
// says. The same seed gives the same run.

#include <deque>
#include <functional>
#include <semaphore>
#include <thread>

#include "base/random.h"
#include "base/time.h"

namespace softrnic::sim {

class Scheduler {
 public:
  explicit Scheduler(uint64_t seed) : random_(seed) {}

  Instant now() const { return now_; }
  Random& random() { return random_; }

  void add_thread(std::function<void()> body);
  // Returns when all threads have ended. `on_idle` runs whenever all are waiting, with the time at
  // which the first goes on. If that is never, it must make one ready.
  void run(const std::function<void(Instant)>& on_idle);

  // The rest are for those threads. At a step the caller may lose its core, even for long.
  void step();
  void yield();
  void wait(Instant deadline, std::function<bool()> is_ready = nullptr);
  // Whether a thread is off its core, though it has not asked to wait.
  bool has_stopped_thread() const { return stopped_ + yielding_ > 0; }

 private:
  struct Thread {
    std::binary_semaphore turn{0};
    Instant deadline;
    std::function<bool()> is_ready;
    bool has_ended = false;
    std::jthread thread;
  };

  // Null when all have ended.
  Thread* choose_next();
  void pass_turn();

  Random random_;
  Instant now_{1h};
  std::function<void(Instant)> on_idle_;
  unsigned stopped_ = 0;
  unsigned yielding_ = 0;
  Thread* current_ = nullptr;
  std::binary_semaphore all_ended_{0};
  std::deque<Thread> threads_;
};

}  // namespace softrnic::sim
