#pragma once

#include <array>
#include <memory>
#include <new>

#include "base/bytes.h"
#include "base/mapping.h"

namespace softrnic::iwarp {

// The buffers between streams and registered memory. A connection borrows one for a read or a
// write, and keeps it only while it holds part of an FPDU or bytes that TCP had no room for. So
// idle QPs have none, and busy ones take turns with the one that is in the cache.
class BufferPool {
 public:
  static constexpr size_t kBufferSize = 256 * 1024;
  struct alignas(kCacheLine) Storage {
    std::array<std::byte, kBufferSize> bytes;
  };
  using Buffer = Mapped<Storage>;

  // Null if memory has run out.
  Buffer borrow() noexcept {
    return spare_count_ > 0 ? std::move(spares_[--spare_count_]) : try_make_mapped<Storage>();
  }
  void give_back(Buffer buffer) noexcept {
    if (buffer && spare_count_ < spares_.size()) spares_[spare_count_++] = std::move(buffer);
  }

 private:
  std::array<Buffer, 32> spares_;
  size_t spare_count_ = 0;
};

}  // namespace softrnic::iwarp
