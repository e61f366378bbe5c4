#include "provider/runtime/memory_map.h"

#include <algorithm>
#include <charconv>

namespace softrnic::provider {

// /proc/self would show nothing once the first thread has ended.
MemoryMap::MemoryMap(uintptr_t start, size_t size) noexcept
    : start_(start),
      end_(start + size),
      file_(
          static_cast<int>(::syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_CLOEXEC))) {}

char MemoryMap::next_character() noexcept {
  if (unread_.empty()) {
    const ssize_t size = sys::read(file_.get(), buffer_.data(), buffer_.size());
    if (size <= 0) return 0;
    unread_ = {buffer_.data(), static_cast<size_t>(size)};
  }
  const char character = unread_.front();
  unread_.remove_prefix(1);
  return character;
}

// It takes the character after the number too.
uint64_t MemoryMap::next_number(unsigned base) noexcept {
  for (uint64_t number = 0;;) {
    const char character = next_character();
    unsigned digit = 0;
    if (std::from_chars(&character, &character + 1, digit, 16).ec != std::errc()) return number;
    number = number * base + digit;
  }
}

// A line starts with "START-END rwxp OFFSET MAJOR:MINOR INODE ".
bool MemoryMap::next(MappedRange& range) noexcept {
  for (;;) {
    const uintptr_t start = next_number(16);
    const uintptr_t end = next_number(16);
    if (end == 0 || start >= end_) return false;
    std::array<char, 5> mode{};
    for (char& letter : mode) letter = next_character();
    const uint64_t offset = next_number(16) + (std::max(start, start_) - start);
    next_number(16);
    next_number(16);
    const uint64_t inode = next_number(10);
    for (char rest = ' '; rest != '\n' && rest != 0;) rest = next_character();
    range = {std::max(start, start_),
             std::min(end, end_),
             mode[0] == 'r',
             mode[1] == 'w',
             mode[3] == 's',
             offset,
             inode};
    if (end > start_) return true;
  }
}

}  // namespace softrnic::provider
