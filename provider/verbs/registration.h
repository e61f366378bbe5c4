#pragma once

// What the kernel checks when it pins a program's memory.

#include <cstddef>
#include <cstdint>

namespace softrnic::provider {

// Returns 0 or an errno value, which is ENOSYS on a kernel before 5.14.
int fault_in(uintptr_t start, size_t length, bool for_writing) noexcept;

// Throws EFAULT unless every page of the range is mapped and allows the access.
void require_accessible(uintptr_t start, size_t length, bool for_writing);

}  // namespace softrnic::provider
