#include "dataplane/wire/packet.h"

namespace softrnic::wire {
namespace {

// The one place that knows the order of the extended headers.
template <typename SomeHeaders, typename Visitor>
constexpr void for_each_extended_header(const OpcodeInfo& info, SomeHeaders& headers,
                                        Visitor visit) {
  if (info.has(kDeth)) visit(headers.deth);
  if (info.has(kXrceth)) visit(headers.xrceth);
  if (info.has(kReth)) visit(headers.reth);
  if (info.has(kAtomicEth)) visit(headers.atomic);
  if (info.has(kAeth)) visit(headers.aeth);
  if (info.has(kAtomicAckEth)) visit(headers.original);
  if (info.has(kImmDt | kIeth)) visit(headers.trailer);
}

constexpr auto kHeadersSize = [] {
  std::array<uint8_t, 256> sizes{};
  const Headers headers{};
  for (size_t code = 0; code < sizes.size(); ++code) {
    sizes[code] = sizeof(Bth);
    for_each_extended_header(detail::kOpcodes[code], headers,
                             [&](const auto& header) { sizes[code] += sizeof header; });
  }
  return sizes;
}();

}  // namespace

Result<Packet, ParseError> parse_packet(ConstBytes bytes) noexcept {
  if (bytes.size() < sizeof(Bth)) return ParseError::kTruncated;
  Packet packet;
  packet.bth = load<Bth>(bytes.data());
  const OpcodeInfo& info = packet.info();
  if (packet.bth.version() != 0) return ParseError::kUnknownVersion;
  if (info.operation == Operation::kNone) return ParseError::kUnknownOpcode;

  const size_t overhead = kHeadersSize[packet.bth.opcode.code()] + packet.bth.pad_count();
  if (bytes.size() < overhead) return ParseError::kTruncated;
  const size_t payload_size = bytes.size() - overhead;
  if (bytes.size() % 4 != 0 || payload_size > (info.has(kPayload) ? kMaxMtu : 0)) {
    return ParseError::kBadLength;
  }

  const std::byte* next = bytes.data() + sizeof(Bth);
  for_each_extended_header(info, packet, [&]<typename Header>(Header& header) {
    header = load<Header>(next);
    next += sizeof header;
  });
  packet.payload = {next, payload_size};
  return packet;
}

size_t packet_size(Opcode opcode, size_t payload_size) noexcept {
  return kHeadersSize[opcode.code()] + round_up(payload_size, 4);
}

Bytes write_packet(std::byte* out, const Headers& headers, size_t payload_size) noexcept {
  const size_t pad_count = -payload_size % 4;
  Bth bth = headers.bth;
  bth.se_m_pad_tver = static_cast<uint8_t>((bth.se_m_pad_tver & 0xcf) | pad_count << 4);
  out = store(out, bth);
  for_each_extended_header(bth.opcode.info(), headers,
                           [&](const auto& header) { out = store(out, header); });
  // The payload is written later, over the start of this last word.
  if (pad_count != 0) store(out + payload_size + pad_count - 4, uint32_t{0});
  return {out, payload_size};
}

}  // namespace softrnic::wire
