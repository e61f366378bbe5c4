#pragma once

// What Linux says of the process's mappings. It allocates nothing, since allocators lead here.

#include <array>
#include <cstdint>
#include <string_view>

#include "base/fd.h"

namespace softrnic::provider {

struct MappedRange {
  uintptr_t start = 0;
  uintptr_t end = 0;
  bool is_readable = false;
  bool is_writable = false;
  bool is_shared = false;
  uint64_t offset = 0;  // Of `start` in the file.
  uint64_t inode = 0;
};

// Reads the mappings that overlap a range, lowest first, each cut down to that range.
class MemoryMap {
 public:
  MemoryMap(uintptr_t start, size_t size) noexcept;

  // False if there is no /proc, or no descriptor to read it with.
  explicit operator bool() const noexcept { return static_cast<bool>(file_); }
  // False after the last.
  bool next(MappedRange& range) noexcept;

 private:
  // 0 at the end of the file.
  char next_character() noexcept;
  uint64_t next_number(unsigned base) noexcept;

  uintptr_t start_;
  uintptr_t end_;
  Fd file_;
  std::array<char, 2048> buffer_{};
  std::string_view unread_;
};

}  // namespace softrnic::provider
