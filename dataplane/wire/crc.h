#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace softrnic::wire {

// Ethernet's, which the ICRC is. It goes on from `crc`, that of the bytes before, or 0.
uint32_t crc32(uint32_t crc, ConstBytes bytes) noexcept;

// iSCSI's, which MPA has.
uint32_t crc32c(ConstBytes bytes) noexcept;

}  // namespace softrnic::wire
