// The calls that could take SIGSEGV and SIGBUS away from the provider's handler.

#include <ucontext.h>

#include <csetjmp>
#include <csignal>

#include "provider/preload/shim.h"

using namespace softrnic::shim;

namespace {

// For signal() and its kin. Returns false unless the provider has taken the change.
bool change_handler(int signal, sighandler_t handler, unsigned flags, sighandler_t& before) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  const SoftrnicKernel* kernel = kernel_if_loaded();
  if (kernel == nullptr || handler == SIG_ERR || !kernel->change_action(signal, &action, &action))
    return false;
  before = action.sa_handler;
  return true;
}

template <typename Call>
int change_mask(int how, const sigset_t* change, sigset_t* before, Call call) {
  const SoftrnicKernel* kernel = kernel_if_loaded();
  if (kernel == nullptr) return call(how, change, before);
  const sigset_t wanted = change != nullptr ? *change : sigset_t{};  // It may be `before` too.
  const int result = call(how, change, before);
  if (result == 0) kernel->mask_changed(how, change != nullptr ? &wanted : nullptr, before);
  return result;
}

void before_restoring(const sigset_t& mask) {
  if (const SoftrnicKernel* kernel = kernel_if_loaded())
    kernel->mask_changed(SIG_SETMASK, &mask, nullptr);
}

void before_jump(const __jmp_buf_tag* target) {
  if (target->__mask_was_saved != 0) before_restoring(target->__saved_mask);
}

}  // namespace

SHIM(int, sigaction, int signal, const struct sigaction* action, struct sigaction* before) {
  const SoftrnicKernel* kernel = kernel_if_loaded();
  if (kernel != nullptr && kernel->change_action(signal, action, before)) return 0;
  return NEXT(sigaction)(signal, action, before);
}
SHIM(sighandler_t, signal, int signal, sighandler_t handler) {
  sighandler_t before = nullptr;
  return change_handler(signal, handler, SA_RESTART, before) ? before
                                                             : NEXT(signal)(signal, handler);
}
// What signal() is in a program that asks for strict ISO C.
SHIM(sighandler_t, __sysv_signal, int signal, sighandler_t handler) {
  sighandler_t before = nullptr;
  if (change_handler(signal, handler, SA_RESETHAND | SA_NODEFER, before)) return before;
  return NEXT(__sysv_signal)(signal, handler);
}

SHIM(int, sigprocmask, int how, const sigset_t* change, sigset_t* before) {
  return change_mask(how, change, before, NEXT(sigprocmask));
}
SHIM(int, pthread_sigmask, int how, const sigset_t* change, sigset_t* before) {
  return change_mask(how, change, before, NEXT(pthread_sigmask));
}

// These restore a mask that was saved earlier.
SHIM(int, swapcontext, ucontext_t* from, const ucontext_t* to) {
  before_restoring(to->uc_sigmask);
  const int result = NEXT(swapcontext)(from, to);
  before_restoring(from->uc_sigmask);  // A context that ends comes back without a call.
  return result;
}
SHIM(int, setcontext, const ucontext_t* to) {
  before_restoring(to->uc_sigmask);
  return NEXT(setcontext)(to);
}
SHIM(void, siglongjmp, __jmp_buf_tag* target, int value) {
  before_jump(target);
  NEXT(siglongjmp)(target, value);
}
SHIM(void, __longjmp_chk, __jmp_buf_tag* target, int value) {
  before_jump(target);
  NEXT(__longjmp_chk)(target, value);
}

namespace {

[[gnu::constructor]] void resolve_early() {
  resolve(NEXT(sigaction), NEXT(signal), NEXT(__sysv_signal), NEXT(sigprocmask),
          NEXT(pthread_sigmask), NEXT(siglongjmp), NEXT(__longjmp_chk));
}

}  // namespace
