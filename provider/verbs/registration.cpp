#include "provider/verbs/registration.h"

#include <sys/mman.h>

#include "base/memcheck.h"
#include "provider/runtime/memory_map.h"

namespace softrnic::provider {
namespace {

uintptr_t page_of(uintptr_t address) { return address & -uintptr_t(::getpagesize()); }

bool is_refusal(int error) { return error != 0 && error != ENOSYS; }

bool allows(MemoryMap& map, bool for_writing) {
  for (MappedRange range; map.next(range);) {
    if (!(for_writing ? range.is_writable : range.is_readable)) return false;
  }
  return true;
}

// To touch every page of a large range would be slow, and would commit memory that the program may
// never use. The ends find a mapping that is longer than its file.
bool is_accessible(uintptr_t start, size_t length, bool for_writing) {
  constexpr size_t kMostToTouch = 1 << 20;
  const int error = length <= kMostToTouch ? fault_in(start, length, for_writing) : ENOSYS;
  if (error != ENOSYS) return error == 0;
  MemoryMap map(start, length);
  if (!map) return !is_refusal(fault_in(start, length, for_writing));
  return allows(map, for_writing) && !is_refusal(fault_in(start, 1, for_writing)) &&
         !is_refusal(fault_in(start + length - 1, 1, for_writing));
}

}  // namespace

int fault_in(uintptr_t start, size_t length, bool for_writing) noexcept {
  const int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  auto* first = reinterpret_cast<void*>(page_of(start));
  if (::madvise(first, start + length - page_of(start), advice) == 0) return 0;
  const int code = errno;
  return ::madvise(first, 0, advice) == 0 ? code : ENOSYS;
}

void require_accessible(uintptr_t start, size_t length, bool for_writing) {
  const memcheck::Unreported for_bytes_around_the_range;
  if (::syscall(SYS_msync, page_of(start), start + length - page_of(start), MS_ASYNC) != 0)
    fail(EFAULT, "the {} bytes at {:#x} are not all mapped", length, start);
  if (!is_accessible(start, length, for_writing)) {
    fail(EFAULT, "the {} bytes at {:#x} cannot be {}", length, start,
         for_writing ? "written" : "read");
  }
}

}  // namespace softrnic::provider
