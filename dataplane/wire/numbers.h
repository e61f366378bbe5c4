#pragma once

#include <cstddef>
#include <cstdint>

#include "base/time.h"

namespace softrnic::wire {

// Packet sequence number: 24 bits on a circle, so there is a signed distance but no order.
class Psn {
 public:
  constexpr Psn() = default;
  constexpr explicit Psn(uint64_t value) : value_(value & 0xff'ffff) {}

  constexpr uint32_t value() const { return value_; }
  constexpr Psn operator+(uint64_t packets) const { return Psn(value_ + packets); }
  constexpr Psn previous() const { return Psn(value_ - 1); }
  constexpr int32_t operator-(Psn from) const {
    return static_cast<int32_t>((value_ - from.value_) << 8) >> 8;
  }
  constexpr bool operator==(const Psn&) const = default;

 private:
  uint32_t value_ = 0;
};
static_assert(Psn(0xff'fffe) + 5 == Psn(3) && Psn(3) - Psn(0xff'fffe) == 5);

// QP numbers are handed out in ranges, each to one engine. The upper bits of a number name its
// range.
using QpRange = uint16_t;
inline constexpr size_t kQpRanges = 16'384;

// Queue pair number.
class Qpn {
 public:
  static constexpr unsigned kIndexBits = 10;
  static constexpr uint32_t kIndexes = 1U << kIndexBits;

  constexpr Qpn() = default;
  constexpr explicit Qpn(uint32_t value) : value_(value & 0xff'ffff) {}
  constexpr Qpn(QpRange range, uint32_t index) : Qpn(uint32_t{range} << kIndexBits | index) {}

  constexpr uint32_t value() const { return value_; }
  constexpr uint32_t index() const { return value_ % kIndexes; }
  constexpr QpRange range() const { return static_cast<QpRange>(value_ >> kIndexBits); }
  constexpr bool operator==(const Qpn&) const = default;

 private:
  uint32_t value_ = 0;
};

inline constexpr Qpn kManagementQp{1};
inline constexpr Qpn kMulticastQp{0xff'ffff};
static_assert(kManagementQp.range() == 0 && kMulticastQp.range() == kQpRanges - 1);

inline constexpr uint16_t kDefaultPkey = 0xffff;
inline constexpr size_t kMaxMtu = 4096;

// The MTU codes of verbs and of the CM: 1 is 256 bytes, 5 is 4096.
constexpr uint32_t mtu_bytes(unsigned code) { return 128U << code; }

// The 5-bit timeouts of the transport and the CM (IBTA vol. 1, 9.7.6.1.3).
constexpr Duration decode_timeout(uint8_t exponent) {
  return 4096ns * (int64_t{1} << (exponent % 32));
}

// The timer field of an RNR NAK (IBTA vol. 1, 9.7.5.2.8). From 20 us on, the steps alternate
// between a half and a third more; code 0 is the longest.
constexpr Duration decode_rnr_timer(uint8_t code) {
  const unsigned step = code % 32 == 0 ? 32 : code % 32;
  if (step == 1) return 10us;
  return (step % 2 == 0 ? 20us : 30us) * (int64_t{1} << (step / 2 - 1));
}
static_assert(decode_rnr_timer(0) == 655'360us && decode_rnr_timer(12) == 640us &&
              decode_rnr_timer(31) == 491'520us);

}  // namespace softrnic::wire
