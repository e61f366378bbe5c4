#pragma once

// From a captured frame to the RoCE packets or the TCP segment in it. Unlike a link's parser, this
// makes the best of what is cut short or corrupt.

#include <optional>

#include "base/bytes.h"
#include "dataplane/wire/path.h"
#include "dataplane/wire/tcp_header.h"

namespace softrnic::inspect {

enum class LinkType : uint8_t { kEthernet, kLinuxCooked, kLinuxCooked2, kRawIp };
enum class Crc : uint8_t { kGood, kBad, kUnchecked, kAbsent };

// The start of some bytes, of which the capture may have cut off the rest.
struct Snap {
  ConstBytes captured;
  size_t size = 0;

  bool is_whole() const { return captured.size() == size; }
  Snap first(size_t count) const {
    return {captured.first(std::min(count, captured.size())), count};
  }
  Snap after(size_t count) const {
    return {captured.subspan(std::min(count, captured.size())), size - count};
  }
};

struct RocePacket {
  wire::Path path;
  Snap bytes;  // Without the ICRC.
  Crc icrc = Crc::kUnchecked;
};

struct TcpSegment {
  wire::Path path;
  wire::TcpHeader header;
  Snap payload;
};

class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_roce(const RocePacket& packet) = 0;
  virtual void on_tcp(const TcpSegment& segment) = 0;
};

void dissect(LinkType type, Snap frame, Listener& listener);

}  // namespace softrnic::inspect
