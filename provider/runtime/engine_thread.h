#pragma once

#include <poll.h>

#include <atomic>
#include <vector>

#include "provider/runtime/thread.h"

namespace softrnic::provider {

class EngineHost;

// The thread that runs an engine while the program does not, and that reads the daemon's notices.
class EngineThread {
 public:
  explicit EngineThread(EngineHost& host);
  EngineThread(const EngineThread&) = delete;
  EngineThread& operator=(const EngineThread&) = delete;
  ~EngineThread() { stop(kNever); }

  // One thread at a time may call these two. run() has the thread call `chore`, and waits for that
  // without allocating. It returns false, and does nothing, if the thread has stopped.
  void stop(Instant give_up) noexcept;
  bool run(void (*chore)(), Instant give_up) noexcept;

 private:
  enum Wait : uint8_t { kOwnWakeup, kPeerWakeup, kNotices, kFirstLink };

  void serve() noexcept;
  void add_link_waits();
  void choose_cpus(Instant now) noexcept;
  void sleep(Instant deadline) noexcept;

  EngineHost& host_;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<void (*)()> chore_ = nullptr;
  // These are the thread's own.
  std::vector<pollfd> waits_;
  bool was_woken_by_peer_ = false;
  int avoided_cpu_ = kNoCpu;
  Instant next_move_;
  Thread thread_;
};

}  // namespace softrnic::provider
