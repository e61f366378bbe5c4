#pragma once

#include <valgrind/memcheck.h>

#include "base/bytes.h"

namespace softrnic {

// Tells valgrind that these bytes may be sent. A program may give a NIC uninitialized padding, and
// memcheck would object only because this NIC passes it through a CRC or a system call. Without
// valgrind it costs a few instructions.
inline void mark_defined(ConstBytes bytes) noexcept {
  (void)VALGRIND_MAKE_MEM_DEFINED(bytes.data(), bytes.size());
}

namespace memcheck {

inline bool is_running() noexcept { return RUNNING_ON_VALGRIND != 0; }

// For a system call that names bytes which it does not look at.
class Unreported {
 public:
  Unreported() noexcept { VALGRIND_DISABLE_ERROR_REPORTING; }
  Unreported(const Unreported&) = delete;
  Unreported& operator=(const Unreported&) = delete;
  ~Unreported() { VALGRIND_ENABLE_ERROR_REPORTING; }
};

}  // namespace memcheck
}  // namespace softrnic
