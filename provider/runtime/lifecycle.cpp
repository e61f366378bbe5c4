#include "provider/runtime/lifecycle.h"

#include "base/process_local.h"
#include "provider/check/objects.h"
#include "provider/runtime/boundary.h"
#include "provider/runtime/last_thread.h"
#include "provider/runtime/process.h"

namespace softrnic::provider {
namespace {

// How long exit() waits for another thread. That may be stuck behind whatever a signal interrupted.
constexpr Duration kExitTimeout = 500ms;

private_fds::Set own_descriptors;
std::atomic<pid_t> own_pid;

// fork() takes no lock of ours, and the child touches no heap: after ibv_fork_init() it lacks the
// pages around each registered buffer. All else is made anew when the child uses RDMA.
void on_fork_in_child() {
  const KeepErrno keep_errno;
  ++fork_depth;
  own_pid = ::getpid();
  private_fds::close_all();
  checker::forget_reports();
}

// Null also in a signal handler that has interrupted an engine. The process then ends as if it were
// killed, and the daemon tidies up.
Process* process_to_wind_down() {
  return NoWait::is_active() || is_vfork_child() ? nullptr : Process::find();
}

// A program that polls memory can see a WRITE land, and exit, before its ACK has left.
void on_exit_begun() {
  Process* process = process_to_wind_down();
  if (process == nullptr) return;
  const DeviceWork device_work;
  const Instant give_up = Clock::now() + kExitTimeout;
  process->wind_down(give_up);
  checker::finish_reports(give_up);
  if (checker::is_strict()) checker::objects::list_leftovers(give_up);
}

// Leak checkers complain of a thread that was never joined.
void on_exit_ending(int /*status*/, void* /*argument*/) {
  Process* process = process_to_wind_down();
  if (process == nullptr) return;
  const DeviceWork device_work;
  const Instant give_up = Clock::now() + kExitTimeout;
  process->stop_threads(give_up);
  last_thread::stop_watching(give_up);
}

[[gnu::constructor]] void on_load() {
  own_pid = ::getpid();
  private_fds::use(own_descriptors);
  ::pthread_atfork(nullptr, nullptr, on_fork_in_child);
  (void)std::atexit(on_exit_begun);
}

// Other libraries may use RDMA in their destructors. A handler that is added now runs after them.
[[gnu::destructor]] void on_unload() { ::on_exit(on_exit_ending, nullptr); }

}  // namespace

private_fds::Set& private_fd_set() noexcept { return own_descriptors; }

bool is_vfork_child() noexcept { return ::getpid() != own_pid; }

}  // namespace softrnic::provider
