#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/time.h"

namespace softrnic::ladder {

// A rung of a ladder diagram, which has time going down between two parties.
struct Rung {
  enum class Kind : uint8_t {
    kPacket,
    kLost,    // A packet that does not arrive.
    kCall,    // What a party does or sees off the wire.
    kRemark,  // It belongs to neither.
  };

  Kind kind = Kind::kPacket;
  size_t side = 0;  // Of the sender or caller: 0 is the left.
  Duration time{};
  std::string text;
  bool is_wrong = false;
};

using Ladder = std::vector<Rung>;

std::string draw_svg(const std::array<std::string, 2>& parties, const Ladder& ladder);

}  // namespace softrnic::ladder
