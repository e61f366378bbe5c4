#pragma once

// A transport packet: from the BTH to the last pad byte. Links add and remove the rest.

#include "base/bytes.h"
#include "base/result.h"
#include "dataplane/wire/transport_headers.h"

namespace softrnic::wire {

// XRC's WRITE Only with immediate data has the longest headers that go with a payload.
inline constexpr size_t kMaxHeadersSize = sizeof(Bth) + sizeof(Xrceth) + sizeof(Reth) + 4;
inline constexpr size_t kMaxPacketSize = kMaxHeadersSize + kMaxMtu;

enum class ParseError : uint8_t { kTruncated, kUnknownVersion, kUnknownOpcode, kBadLength };

struct Packet : Headers {
  ConstBytes payload;  // Without the pad bytes. It points into the link's buffer.

  const OpcodeInfo& info() const noexcept { return bth.opcode.info(); }
  Psn psn() const noexcept { return Psn(bth.psn.value()); }
  Qpn destination() const noexcept { return Qpn(bth.dest_qp.value()); }
};

Result<Packet, ParseError> parse_packet(ConstBytes bytes) noexcept;

// The caller has checked that there is a whole BTH.
inline Qpn peek_destination(ConstBytes packet) noexcept {
  return Qpn(load<Bth>(packet.data()).dest_qp.value());
}

size_t packet_size(Opcode opcode, size_t payload_size) noexcept;

// Writes the headers and the padding into packet_size() bytes, and returns the gap between them.
Bytes write_packet(std::byte* out, const Headers& headers, size_t payload_size) noexcept;

}  // namespace softrnic::wire
