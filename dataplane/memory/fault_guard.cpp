#include "dataplane/memory/fault_guard.h"

#include <csignal>
#include <mutex>

#include "base/error.h"

namespace softrnic {
namespace {

struct sigaction previous_segv;
struct sigaction previous_bus;

void pass_on(int signal, siginfo_t* info, void* context) {
  const struct sigaction& previous = signal == SIGSEGV ? previous_segv : previous_bus;
  const bool is_fault = info->si_code > 0;
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    if (!is_fault && previous.sa_handler == SIG_IGN) return;
    ::sigaction(signal, &previous, nullptr);
    if (!is_fault) (void)::raise(signal);  // A fault repeats by itself.
    return;
  }
  if ((previous.sa_flags & SA_RESETHAND) != 0) (void)::signal(signal, SIG_DFL);
  if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(signal, info, context);
  } else {
    previous.sa_handler(signal);
  }
}

void on_fault(int signal, siginfo_t* info, void* context) {
  if (detail::recovery_point != nullptr && info->si_code > 0)
    siglongjmp(*detail::recovery_point, 1);
  pass_on(signal, info, context);
}

}  // namespace

void install_fault_guard() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
    check(::sigaction(SIGSEGV, &action, &previous_segv), "handle SIGSEGV");
    check(::sigaction(SIGBUS, &action, &previous_bus), "handle SIGBUS");
  });
}

}  // namespace softrnic
