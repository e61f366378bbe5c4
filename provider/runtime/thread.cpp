#include "provider/runtime/thread.h"

#include <algorithm>

#include "base/error.h"
#include "provider/runtime/device_work.h"
#include "provider/runtime/last_thread.h"

namespace softrnic::provider {

Thread::Thread(const char* name, std::function<void()> body) : name_(name), body_(std::move(body)) {
  constexpr size_t kLeastStack = 4 << 20;  // The program's thread-local variables take a part.
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  size_t size = 0;
  ::pthread_attr_getstacksize(&attributes, &size);
  size = std::max(size, kLeastStack);
  stack_ = Mapping(size);

  const auto run = [](void* self) -> void* {
    const DeviceWork device_work;
    const Thread& thread = *static_cast<Thread*>(self);
    ::pthread_setname_np(::pthread_self(), thread.name_);
    run_on(start_cpus);
    last_thread::note_own_thread();
    thread.body_();
    last_thread::forget_own_thread();
    return nullptr;
  };
  int error = ENOMEM;
  pthread_t thread{};
  if (stack_) {
    ::madvise(stack_.as<void>(), size, MADV_NOHUGEPAGE);
    ::mprotect(stack_.as<void>(), ::getpagesize(), PROT_NONE);
    ::pthread_attr_setstack(&attributes, stack_.as<void>(), size);
    const SignalsBlocked for_the_thread;
    error = ::pthread_create(&thread, &attributes, run, this);
  }
  ::pthread_attr_destroy(&attributes);
  if (error != 0) fail(error, "cannot start the device's thread: {}", describe_errno(error));
  thread_ = thread;
}

void Thread::join(Instant give_up) noexcept {
  if (!thread_ || *thread_ == ::pthread_self()) return;
  const Uncancellable uncancellable;
  if (give_up == kNever) {
    ::pthread_join(*thread_, nullptr);
  } else {
    const auto time =
        std::chrono::system_clock::now().time_since_epoch() + (give_up - Clock::now());
    const timespec limit{.tv_sec = time / 1s, .tv_nsec = (time % 1s) / 1ns};
    if (::pthread_timedjoin_np(*thread_, nullptr, &limit) != 0) return;
  }
  thread_.reset();
}

}  // namespace softrnic::provider
