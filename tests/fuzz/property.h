#pragma once

#include <cstdio>
#include <cstdlib>

namespace softrnic::tests {

// A fuzzer learns of a failure only through a crash.
inline void require(bool holds, const char* claim) {
  if (holds) return;
  (void)std::fprintf(stderr, "it is not true that %s\n", claim);
  std::abort();
}

}  // namespace softrnic::tests
