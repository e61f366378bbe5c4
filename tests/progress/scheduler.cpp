#include "tests/progress/scheduler.h"

#include <algorithm>

namespace softrnic::sim {

void Scheduler::add_thread(std::function<void()> body) {
  Thread& added = threads_.emplace_back();
  added.thread = std::jthread([this, &added, body = std::move(body)] {
    added.turn.acquire();
    body();
    added.has_ended = true;
    pass_turn();
  });
}

void Scheduler::run(const std::function<void(Instant)>& on_idle) {
  on_idle_ = on_idle;
  pass_turn();
  all_ended_.acquire();
}

void Scheduler::step() {
  now_ += 100ns;
  if (random_.chance(0.0005)) {
    ++stopped_;
    wait(now_ + random_.below(5000) * 1us);
    --stopped_;
  } else if (random_.chance(0.1)) {
    wait(now_);
  }
}

// Whoever it waits for may be stopped for milliseconds, so a yield takes a while.
void Scheduler::yield() {
  ++yielding_;
  wait(now_ + (stopped_ > 0 ? 200us : 0us));
  --yielding_;
}

void Scheduler::wait(Instant deadline, std::function<bool()> is_ready) {
  Thread& self = *current_;
  self.deadline = deadline;
  self.is_ready = std::move(is_ready);
  pass_turn();
  self.turn.acquire();
}

Scheduler::Thread* Scheduler::choose_next() {
  for (;;) {
    std::vector<Thread*> ready;
    Instant first_deadline = kNever;
    for (Thread& each : threads_) {
      if (each.has_ended) continue;
      if (each.deadline <= now_ || (each.is_ready && each.is_ready())) ready.push_back(&each);
      first_deadline = std::min(first_deadline, each.deadline);
    }
    if (!ready.empty()) return ready[random_.below(ready.size())];
    if (std::ranges::all_of(threads_, &Thread::has_ended)) return nullptr;
    on_idle_(first_deadline);
    if (first_deadline != kNever) now_ = first_deadline;
  }
}

void Scheduler::pass_turn() {
  current_ = choose_next();
  (current_ != nullptr ? current_->turn : all_ended_).release();
}

}  // namespace softrnic::sim
