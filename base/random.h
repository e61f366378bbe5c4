#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "base/error.h"

namespace softrnic {

// SplitMix64. Protocol code draws its keys and sequence numbers here, so that a seed replays it.
class Random {
 public:
  explicit Random(uint64_t seed) noexcept : state_(seed) {}

  uint64_t next() noexcept {
    uint64_t z = state_ += 0x9e37'79b9'7f4a'7c15;
    z = (z ^ (z >> 30)) * 0xbf58'476d'1ce4'e5b9;
    z = (z ^ (z >> 27)) * 0x94d0'49bb'1331'11eb;
    return z ^ (z >> 31);
  }
  uint32_t next32() noexcept { return static_cast<uint32_t>(next()); }
  uint32_t below(uint32_t bound) noexcept { return static_cast<uint32_t>(next() % bound); }
  bool chance(double probability) noexcept {
    return static_cast<double>(next() >> 11) * 0x1p-53 < probability;
  }

 private:
  uint64_t state_;
};

inline uint64_t unpredictable_seed() {
  uint64_t seed = 0;
  check(::syscall(SYS_getrandom, &seed, sizeof seed, 0), "get random bytes");
  return seed;
}

}  // namespace softrnic
