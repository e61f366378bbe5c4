#pragma once

namespace softrnic {

// The links of one list. An object that can be on several lists has a hook for each.
template <typename T>
class FifoHook {
 public:
  explicit FifoHook(T* owner) noexcept : owner_(owner) {}
  FifoHook(const FifoHook&) = delete;
  FifoHook& operator=(const FifoHook&) = delete;
  ~FifoHook() { unlink(); }

  bool is_linked() const noexcept { return next_ != this; }
  void unlink() noexcept {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  template <typename>
  friend class IntrusiveFifo;

  T* owner_;
  FifoHook* previous_ = this;
  FifoHook* next_ = this;
};

// A queue of objects that never allocates, and that an object leaves when it is destroyed.
template <typename T>
class IntrusiveFifo {
 public:
  bool empty() const noexcept { return !ends_.is_linked(); }
  T* front() const noexcept { return ends_.next_->owner_; }  // Null when empty.

  // Does nothing if the hook is on a list already.
  void push(FifoHook<T>& hook) noexcept {
    if (hook.is_linked()) return;
    hook.previous_ = ends_.previous_;
    hook.next_ = &ends_;
    ends_.previous_->next_ = &hook;
    ends_.previous_ = &hook;
  }

  T* pop() noexcept {
    T* first = front();
    ends_.next_->unlink();
    return first;
  }

 private:
  FifoHook<T> ends_{nullptr};
};

}  // namespace softrnic
