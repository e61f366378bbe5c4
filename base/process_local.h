#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>

namespace softrnic {

// How many forks lie between the first process and this one. Whoever handles fork() counts it up in
// the child. An object that notes it when it is made can tell later that it is inherited.
inline std::atomic<uint32_t> fork_depth = 1;

// One T for each process, made on first use, for a variable with static storage.
//
// A forked child gets a new T and never looks at its parent's. The parent's locks may be held for
// ever there, and after ibv_fork_init() parts of its heap are missing. A T is never destroyed,
// because the program's threads go on calling while it exits.
template <typename T>
class ProcessLocal {
 public:
  T& operator*() {
    while (find() == nullptr) make();
    return box_->value;
  }
  T* operator->() { return &**this; }

  // Null if this process has not used it yet.
  T* find() const noexcept {
    const bool is_made = made_at_.load(std::memory_order_acquire) == fork_depth.load();
    return is_made ? &box_->value : nullptr;
  }

 private:
  struct Box {
    explicit Box(Box* parents) : inherited(parents) {}

    Box* inherited;  // So that leak checkers find it.
    T value;
  };

  void make() {
    const uint32_t depth = fork_depth;
    if (claimed_at_.exchange(depth) == depth) return static_cast<void>(::sched_yield());
    try {
      box_ = new Box(box_);
    } catch (...) {
      claimed_at_ = 0;
      throw;
    }
    made_at_.store(depth, std::memory_order_release);
  }

  Box* box_ = nullptr;
  std::atomic<uint32_t> claimed_at_ = 0;
  std::atomic<uint32_t> made_at_ = 0;
};

}  // namespace softrnic
