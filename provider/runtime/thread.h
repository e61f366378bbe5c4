#pragma once

#include <pthread.h>
#include <sched.h>

#include <functional>
#include <optional>

#include "base/mapping.h"
#include "base/scheduling.h"

namespace softrnic::provider {

// The CPUs that the process was started with, as the shim has noted them. Our threads stay on
// these, and do not follow a thread of the program that has since pinned itself.
inline cpu_set_t start_cpus = cpus_of_thread();

// A thread of ours inside the program. It takes none of the program's signals.
class Thread {
 public:
  // Throws if the thread cannot start.
  Thread(const char* name, std::function<void()> body);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() { join(); }

  // Does nothing if the thread has been joined, or is the caller.
  void join(Instant give_up = kNever) noexcept;

 private:
  const char* name_;
  std::function<void()> body_;
  Mapping stack_;
  std::optional<pthread_t> thread_;
};

}  // namespace softrnic::provider
