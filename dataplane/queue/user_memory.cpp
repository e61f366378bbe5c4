#include "dataplane/queue/user_memory.h"

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <mutex>

#include "base/error.h"

namespace softrnic::queue {
namespace {

// The initial-exec model keeps the access free of calls that a signal handler may not make.
[[gnu::tls_model("initial-exec")]] thread_local sigjmp_buf* volatile recovery_point = nullptr;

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
  if (recovery_point != nullptr && info->si_code > 0) siglongjmp(*recovery_point, 1);
  pass_on(signal, info, context);
}

// `access` must own nothing that has a destructor.
template <typename Access>
bool guarded(Access access) noexcept {
  sigjmp_buf point;
  // The mask need not be saved, which would take a system call: the handler blocks nothing.
  if (sigsetjmp(point, 0) != 0) {
    recovery_point = nullptr;
    return false;
  }
  recovery_point = &point;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  recovery_point = nullptr;
  return true;
}

template <typename T>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

template <typename Tail>
void copy_tail_last(std::byte* to, ConstBytes from) {
  const size_t head_size = from.size() - sizeof(Tail);
  if (head_size > 0) std::memcpy(to, from.data(), head_size);
  const auto tail = load<Tail>(&from[head_size]);
  if (reinterpret_cast<uintptr_t>(to + head_size) % sizeof(Tail) == 0) {
    std::atomic_ref(*reinterpret_cast<Tail*>(to + head_size))
        .store(tail, std::memory_order_release);
  } else {
    copy_tail_last<uint8_t>(to + head_size, from.subspan(head_size));
  }
}

}  // namespace

void guard_user_memory() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
    check(::sigaction(SIGSEGV, &action, &previous_segv), "handle SIGSEGV");
    check(::sigaction(SIGBUS, &action, &previous_bus), "handle SIGBUS");
  });
}

bool read_user_memory(Bytes to, uintptr_t from) noexcept {
  return to.empty() || guarded([=] { std::memcpy(to.data(), pointer<void>(from), to.size()); });
}

bool write_user_memory(uintptr_t to, ConstBytes from) noexcept {
  return from.empty() || guarded([=] {
           if (from.size() >= sizeof(uint64_t)) {
             copy_tail_last<uint64_t>(pointer<std::byte>(to), from);
           } else if (from.size() >= sizeof(uint32_t)) {
             copy_tail_last<uint32_t>(pointer<std::byte>(to), from);
           } else {
             copy_tail_last<uint8_t>(pointer<std::byte>(to), from);
           }
         });
}

std::optional<uint64_t> fetch_add_user_memory(uintptr_t address, uint64_t addend) noexcept {
  uint64_t before = 0;
  const bool done =
      guarded([&] { before = std::atomic_ref(*pointer<uint64_t>(address)).fetch_add(addend); });
  return done ? std::optional(before) : std::nullopt;
}

std::optional<uint64_t> compare_swap_user_memory(uintptr_t address, uint64_t expected,
                                                 uint64_t desired) noexcept {
  const bool done = guarded([&] {
    std::atomic_ref(*pointer<uint64_t>(address)).compare_exchange_strong(expected, desired);
  });
  return done ? std::optional(expected) : std::nullopt;
}

}  // namespace softrnic::queue
