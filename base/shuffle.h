#pragma once

#include <array>
#include <utility>

#include "base/random.h"

namespace softrnic {

// A secret order of the numbers of so many bits, so that a peer who knows one key or QP number
// cannot count on to the next. It is a Feistel network with rounds that are cheap enough for every
// packet, and is no cipher.
template <unsigned kBits>
class Shuffle {
 public:
  explicit Shuffle(Random random) noexcept {
    for (uint64_t& key : keys_) key = random.next();
  }

  uint32_t hide(uint32_t number) const noexcept { return run(number, {0, 1, 2, 3}); }
  uint32_t reveal(uint32_t hidden) const noexcept { return run(hidden, {3, 2, 1, 0}); }

 private:
  static_assert(kBits % 2 == 0);
  static constexpr unsigned kHalf = kBits / 2;

  uint32_t run(uint32_t number, std::array<unsigned, 4> rounds) const noexcept {
    uint32_t left = number >> kHalf;
    uint32_t right = number % (1U << kHalf);
    for (const unsigned round : rounds) {
      const uint64_t mixed =
          (keys_[round] ^ right) * (keys_[round] >> 16 | 1) * 0x9e37'79b9'7f4a'7c15;
      left = std::exchange(right, left ^ static_cast<uint32_t>(mixed >> (64 - kHalf)));
    }
    return right << kHalf | left;
  }

  std::array<uint64_t, 4> keys_{};
};

}  // namespace softrnic
