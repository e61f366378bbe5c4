#pragma once

namespace softrnic {

// Marks a stretch in which the calling thread must not wait: it holds a lock that engines take, or
// is inside a verb of the data path. A signal handler can tell from it what it has interrupted.
class NoWait {
 public:
  static bool is_active() noexcept { return depth_ > 0; }
  static void enter() noexcept { depth_ = depth_ + 1; }
  static void leave() noexcept { depth_ = depth_ - 1; }

  NoWait() noexcept { enter(); }
  NoWait(const NoWait&) = delete;
  NoWait& operator=(const NoWait&) = delete;
  ~NoWait() { leave(); }

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local constinit volatile unsigned depth_ =
      0;
};

}  // namespace softrnic
