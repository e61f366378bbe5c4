#pragma once

// Whole RoCE v2 Ethernet frames, for the links that see them.

#include "base/result.h"
#include "dataplane/wire/network_headers.h"

namespace softrnic::wire {

inline constexpr size_t kMaxFrameSize =
    sizeof(EthernetHeader) + sizeof(Ipv6Header) + sizeof(UdpHeader) + kMaxPacketSize + kIcrcSize;

enum class FrameError : uint8_t { kNotRoce, kMalformed, kBadIcrc };

struct Envelope {
  MacAddress source_mac{};
  MacAddress destination_mac{};
  Path path;
  Flow flow;
};

struct Frame : Envelope {
  ConstBytes packet;  // At least a BTH. Its ICRC has been checked.
};

Result<Frame, FrameError> parse_frame(ConstBytes bytes) noexcept;

// Where the transport packet starts in a frame on this path.
size_t frame_headroom(const Path& path) noexcept;

// Writes the headers and the ICRC around a packet that lies frame_headroom() bytes into `frame`.
// Returns the size of the frame.
size_t seal_frame(std::byte* frame, const Envelope& envelope, size_t packet_size) noexcept;

// Switches spread flows over their paths by the UDP source port, so each connection has its own,
// from the range 0xc000 to 0xffff.
uint16_t source_port_for(const Path& path, Qpn destination) noexcept;

}  // namespace softrnic::wire
