#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace softrnic::wire {

// An integer as it lies on the wire: no alignment, and no conversion unless asked for.
template <typename T, size_t kSize = sizeof(T)>
class BigEndian {
 public:
  constexpr BigEndian() = default;
  constexpr explicit BigEndian(T value) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kSize; ++i) {
      bytes_[i] = static_cast<uint8_t>(value >> (8 * (kSize - 1 - i)));
    }
  }
  constexpr T value() const {
    T value = 0;
#pragma GCC unroll 8
    for (const uint8_t byte : bytes_) value = static_cast<T>(value << 8 | byte);
    return value;
  }

  // For the interfaces that keep network order in an integer, such as immediate data.
  static constexpr BigEndian from_raw(T raw) { return std::bit_cast<BigEndian>(raw); }
  constexpr T raw() const { return std::bit_cast<T>(bytes_); }

  constexpr bool operator==(const BigEndian&) const = default;

 private:
  std::array<uint8_t, kSize> bytes_{};
};

using Be16 = BigEndian<uint16_t>;
using Be24 = BigEndian<uint32_t, 3>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

static_assert(sizeof(Be24) == 3 && alignof(Be64) == 1 && Be24(0x12'3456).value() == 0x12'3456);

}  // namespace softrnic::wire
