#pragma once

// The descriptors that softrnic keeps inside a program, which knows nothing of them. If the program
// closed one and reused its number, our bytes would land in its file. So the shim refuses to close
// them, and they lie where the program does not look. Any thread may call these functions.

#include <array>
#include <atomic>
#include <cstdint>

namespace softrnic::private_fds {

struct Set {
  static constexpr unsigned kLimit = 1 << 20;

  std::array<std::atomic<uint64_t>, kLimit / 64> words;
  std::atomic<unsigned> end;  // Above the highest that has ever been in it.
};

// Makes this library keep its descriptors in `set`. Until then, adopt() changes nothing.
void use(Set& set) noexcept;

// Makes a descriptor private, and returns its new number. The old number is closed.
int adopt(int fd) noexcept;
// Comes before a descriptor is closed.
void forget(int fd) noexcept;

// The lowest private descriptor from `first` to `last`, or -1.
int next(unsigned first, unsigned last = Set::kLimit) noexcept;
bool contains(int fd) noexcept;

// For a forked child. It touches no heap.
void close_all() noexcept;

}  // namespace softrnic::private_fds
