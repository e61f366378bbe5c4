#pragma once

// Turns an access to unmapped memory into a return value.

#include <atomic>
#include <csetjmp>

namespace softrnic {

// Installs handlers for SIGSEGV and SIGBUS, once. Other faults go on to the previous handlers.
void install_fault_guard();

namespace detail {
// The initial-exec model keeps the access free of calls that a signal handler may not make.
[[gnu::tls_model("initial-exec")]] inline thread_local sigjmp_buf* volatile recovery_point =
    nullptr;
}  // namespace detail

// Returns false if `access` faulted. It must own nothing that has a destructor.
template <typename Access>
bool survives_faults(Access access) noexcept {
  sigjmp_buf point;
  // The mask need not be saved, which would take a system call: the handler blocks nothing.
  if (sigsetjmp(point, 0) != 0) {
    detail::recovery_point = nullptr;
    return false;
  }
  detail::recovery_point = &point;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  detail::recovery_point = nullptr;
  return true;
}

}  // namespace softrnic
