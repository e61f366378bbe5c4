#include "dataplane/memory/user_memory.h"

#include <atomic>

#include "dataplane/memory/fault_guard.h"

namespace softrnic::memory {
namespace {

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

void guard_user_memory() { install_fault_guard(); }

bool read_user_memory(Bytes to, uintptr_t from) noexcept {
  return to.empty() ||
         survives_faults([=] { std::memcpy(to.data(), pointer<void>(from), to.size()); });
}

bool write_user_memory(uintptr_t to, ConstBytes from) noexcept {
  return from.empty() || survives_faults([=] {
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
  const bool done = survives_faults(
      [&] { before = std::atomic_ref(*pointer<uint64_t>(address)).fetch_add(addend); });
  return done ? std::optional(before) : std::nullopt;
}

std::optional<uint64_t> compare_swap_user_memory(uintptr_t address, uint64_t expected,
                                                 uint64_t desired) noexcept {
  const bool done = survives_faults([&] {
    std::atomic_ref(*pointer<uint64_t>(address)).compare_exchange_strong(expected, desired);
  });
  return done ? std::optional(expected) : std::nullopt;
}

}  // namespace softrnic::memory
