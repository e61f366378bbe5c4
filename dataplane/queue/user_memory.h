#pragma once

// The only code that touches registered memory. Without the kernel we cannot pin it, so a program
// may have unmapped it; these functions then return failure instead of crashing.

#include <cstdint>
#include <optional>

#include "base/bytes.h"

namespace softrnic::queue {

// Installs handlers for SIGSEGV and SIGBUS, once. Faults elsewhere go on to the previous handlers.
void guard_user_memory();

[[nodiscard]] bool read_user_memory(Bytes to, uintptr_t from) noexcept;

// The end lands last, and a final word lands whole: programs poll it to see a message arrive.
[[nodiscard]] bool write_user_memory(uintptr_t to, ConstBytes from) noexcept;

// These return the value from before. The address is aligned.
std::optional<uint64_t> fetch_add_user_memory(uintptr_t address, uint64_t addend) noexcept;
std::optional<uint64_t> compare_swap_user_memory(uintptr_t address, uint64_t expected,
                                                 uint64_t desired) noexcept;

}  // namespace softrnic::queue
