#pragma once

#include <cstdint>

#include "dataplane/wire/big_endian.h"
#include "dataplane/wire/gid.h"

namespace softrnic::wire {

using DeviceId = uint8_t;

// All that lies below a packet's transport headers: the fields of its IP header, and where it
// leaves or entered this host. MAC addresses are the link's business.
struct Path {
  Gid source;
  Gid destination;
  uint32_t ifindex = 0;
  Be24 flow_label;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 64;
  DeviceId device = 0;
  uint8_t port = 1;
  bool loopback = false;  // The destination belongs to the sending device.

  Path reversed() const noexcept {
    Path back = *this;
    back.source = destination;
    back.destination = source;
    back.hop_limit = Path{}.hop_limit;
    return back;
  }
  bool operator==(const Path&) const = default;
};

}  // namespace softrnic::wire
