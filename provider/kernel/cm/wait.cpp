#include "provider/kernel/cm/wait.h"

#include <sys/signalfd.h>

#include <csignal>

#include "base/fd.h"

namespace softrnic::provider::kernel_cm {
namespace {

// The signals that have a handler and can reach this thread.
struct Handlers {
  Handlers() {
    ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    ::sigemptyset(&restarting);
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action{};
      if (::sigismember(&blocked, signal) == 1 || ::sigaction(signal, nullptr, &action) != 0 ||
          action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        continue;
      }
      if ((action.sa_flags & SA_RESTART) != 0) {
        ::sigaddset(&restarting, signal);
      } else {
        any_interrupts = true;
      }
    }
  }

  sigset_t blocked{};
  sigset_t restarting{};
  bool any_interrupts = false;
};

}  // namespace

// EINTR does not say which signal came. So those that restart are held back during the wait, which
// they end through a signalfd that is never read, and are handled as it returns.
int wait_for_either(int one, int other) {
  const Handlers handlers;
  Fd held_back;
  if (::sigisemptyset(&handlers.restarting) == 0)
    held_back.reset(::signalfd(-1, &handlers.restarting, SFD_CLOEXEC));
  sigset_t mask = handlers.blocked;
  if (held_back) ::sigorset(&mask, &handlers.blocked, &handlers.restarting);

  std::array<pollfd, 3> fds{{{one, POLLIN}, {other, POLLIN}, {held_back.get(), POLLIN}}};
  if (::ppoll(fds.data(), fds.size(), nullptr, &mask) >= 0) return 0;
  if (errno != EINTR) return errno;
  // Otherwise it was one of libc's own signals, or a handler that is newer than the wait.
  return handlers.any_interrupts || Handlers().any_interrupts ? EINTR : 0;
}

}  // namespace softrnic::provider::kernel_cm
