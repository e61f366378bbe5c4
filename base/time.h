#pragma once

#include <chrono>

namespace softrnic {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;
using namespace std::chrono_literals;

inline constexpr Instant kNever = Instant::max();

}  // namespace softrnic
