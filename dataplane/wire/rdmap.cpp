#include "dataplane/wire/rdmap.h"

#include <algorithm>

namespace softrnic::wire {
namespace {

constexpr uint8_t kTagged = 0x80;
constexpr uint8_t kLast = 0x40;
constexpr uint8_t kDdpVersionBits = 0x03;
constexpr uint8_t kDdpVersion = 0x01;
constexpr uint8_t kRdmapVersionBits = 0xc0;
constexpr uint8_t kRdmapVersion = 0x40;
constexpr uint8_t kOpcodeBits = 0x0f;

struct TerminateControl {
  static constexpr uint8_t kHasLength = 0x80;
  static constexpr uint8_t kHasDdpHeader = 0x40;
  static constexpr uint8_t kHasRdmapHeader = 0x20;

  Be16 cause;
  uint8_t quotes = 0;
  uint8_t reserved = 0;
};

// 0 if the ULPDU is too short to have a header.
size_t header_size_of(ConstBytes ulpdu) {
  const bool is_tagged = (load_prefix<uint8_t>(ulpdu) & kTagged) != 0;
  const size_t size = is_tagged ? sizeof(TaggedHeader) : sizeof(UntaggedHeader);
  return size <= ulpdu.size() ? size : 0;
}

bool is_read_request(ConstBytes ulpdu) {
  const auto segment = parse_segment(ulpdu);
  return segment && segment->opcode == RdmapOpcode::kReadRequest &&
         segment->payload.size() >= sizeof(ReadRequest);
}

}  // namespace

std::string_view describe(Cause cause) noexcept {
  using enum Cause;
  switch (cause) {
    case kLocalCatastrophe:
    case kDdpCatastrophe: return "a failure on its own side";
    case kInvalidStag:
    case kTaggedInvalidStag: return "the rkey is not valid for this access";
    case kOutOfBounds:
    case kTaggedOutOfBounds: return "the range is outside the rkey's memory";
    case kNoAccessRight: return "the rkey does not grant this access";
    case kForeignStag:
    case kTaggedForeignStag: return "the rkey belongs to another protection domain or QP";
    case kOffsetWraps:
    case kTaggedOffsetWraps: return "the range wraps around the address space";
    case kCannotInvalidate: return "the rkey cannot be invalidated";
    case kBadRdmapVersion: return "the RDMAP version is not 1";
    case kUnexpectedOpcode: return "the operation is unknown or unexpected";
    case kStreamCatastrophe: return "the message is malformed or misaligned";
    case kTaggedBadVersion:
    case kUntaggedBadVersion: return "the DDP version is not 1";
    case kInvalidQueue: return "the DDP queue number is wrong";
    case kNoBuffer: return "no receive was posted, or the READ depth was exceeded";
    case kInvalidMsn: return "the message is out of sequence";
    case kInvalidOffset: return "the segment is out of place in its message";
    case kTooLong: return "the message is longer than its receive buffer";
    case kBadCrc: return "an FPDU has a bad CRC";
    case kBadMarker: return "a marker disagrees with the FPDU's length";
    case kInsufficientIrd: return "the READ depth cannot be met";
    case kNoMatchingRtr: return "there is no ready-to-receive message in common";
  }
  return "an unknown cause";
}

uint64_t AtomicRequest::apply(uint64_t original) const noexcept {
  const uint64_t operand = add_or_swap.value();
  const uint64_t mask = add_or_swap_mask.value();
  // The mask has the top bit of each field. Those are added apart, so that no carry leaves them.
  if (opcode() == kFetchAdd) {
    return ((original & ~mask) + (operand & ~mask)) ^ ((original ^ operand) & mask);
  }
  const bool matches = ((original ^ compare.value()) & compare_mask.value()) == 0;
  return matches ? (original & ~mask) | (operand & mask) : original;
}

// Fields are loaded one by one: a copy of a whole header, with its odd size, stalls the processor.
Result<Segment, Cause> parse_segment(ConstBytes ulpdu) noexcept {
  const size_t header_size = header_size_of(ulpdu);
  if (header_size == 0) return Cause::kStreamCatastrophe;
  const bool is_tagged = header_size == sizeof(TaggedHeader);
  const auto ddp = load<uint8_t>(&ulpdu[offsetof(TaggedHeader, ddp_control)]);
  const auto rdmap = load<uint8_t>(&ulpdu[offsetof(TaggedHeader, rdmap_control)]);
  const auto word = [ulpdu](size_t offset) { return load<Be32>(&ulpdu[offset]).value(); };
  if ((ddp & kDdpVersionBits) != kDdpVersion) {
    return is_tagged ? Cause::kTaggedBadVersion : Cause::kUntaggedBadVersion;
  }
  if ((rdmap & kRdmapVersionBits) != kRdmapVersion) return Cause::kBadRdmapVersion;
  const uint8_t opcode = rdmap & kOpcodeBits;
  if (opcode >= kRdmapOpcodes.size()) return Cause::kUnexpectedOpcode;
  const DdpQueue queue = kRdmapOpcodes[opcode].queue;
  if ((queue == DdpQueue::kNone) != is_tagged) return Cause::kUnexpectedOpcode;
  if (!is_tagged && word(offsetof(UntaggedHeader, queue)) != static_cast<uint32_t>(queue)) {
    return Cause::kInvalidQueue;
  }
  return Segment{.opcode = static_cast<RdmapOpcode>(opcode),
                 .is_last = (ddp & kLast) != 0,
                 .stag = word(offsetof(TaggedHeader, stag)),
                 .msn = is_tagged ? 0 : word(offsetof(UntaggedHeader, msn)),
                 .offset = is_tagged ? load<Be64>(&ulpdu[offsetof(TaggedHeader, offset)]).value()
                                     : word(offsetof(UntaggedHeader, offset)),
                 .payload = ulpdu.subspan(header_size)};
}

std::byte* write_segment_header(std::byte* ulpdu, const Segment& segment) noexcept {
  const uint8_t ddp =
      kDdpVersion | (segment.is_last ? kLast : 0) | (segment.is_tagged() ? kTagged : 0);
  const uint8_t rdmap = kRdmapVersion | static_cast<uint8_t>(segment.opcode);
  if (segment.is_tagged()) {
    return store(ulpdu, TaggedHeader{ddp, rdmap, Be32(segment.stag), Be64(segment.offset)});
  }
  return store(ulpdu,
               UntaggedHeader{ddp, rdmap, Be32(segment.stag),
                              Be32(static_cast<uint32_t>(segment.info().queue)), Be32(segment.msn),
                              Be32(static_cast<uint32_t>(segment.offset))});
}

// RFC 5040, figure 10
size_t write_terminate(std::byte* ulpdu, Cause cause, ConstBytes culprit) noexcept {
  const bool blames_segment = (static_cast<uint8_t>(type_of(cause)) & 0xf) != 0;
  size_t quoted = blames_segment ? header_size_of(culprit) : 0;
  TerminateControl control{Be16(static_cast<uint16_t>(cause))};
  if (quoted > 0) control.quotes = TerminateControl::kHasLength | TerminateControl::kHasDdpHeader;
  if (type_of(cause) == ErrorType::kRemoteProtection && is_read_request(culprit)) {
    control.quotes |= TerminateControl::kHasRdmapHeader;
    quoted += sizeof(ReadRequest);
  }
  std::byte* end = write_segment_header(ulpdu, {.opcode = RdmapOpcode::kTerminate, .msn = 1});
  end = store(end, control);
  if (quoted > 0) end = store(end, Be16(static_cast<uint16_t>(culprit.size())));
  return std::copy_n(culprit.data(), quoted, end) - ulpdu;
}

Terminate parse_terminate(ConstBytes payload) noexcept {
  constexpr size_t kQuoteOffset = sizeof(TerminateControl) + sizeof(Be16);
  const auto control = load_prefix<TerminateControl>(payload);
  Terminate terminate{static_cast<Cause>(control.cause.value())};
  if ((control.quotes & TerminateControl::kHasDdpHeader) != 0 && payload.size() > kQuoteOffset) {
    const auto culprit = parse_segment(payload.subspan(kQuoteOffset));
    if (culprit) terminate.culprit = *culprit;
  }
  return terminate;
}

}  // namespace softrnic::wire
