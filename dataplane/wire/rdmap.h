#pragma once

// What an FPDU carries: a DDP segment (RFC 5041, 4) of an RDMAP message (RFC 5040, 4; RFC 7306).

#include <optional>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "dataplane/wire/big_endian.h"

namespace softrnic::wire {

enum class RdmapOpcode : uint8_t {
  kWrite,
  kReadRequest,
  kReadResponse,
  kSend,
  kSendInvalidate,
  kSendSolicited,
  kSendSolicitedInvalidate,
  kTerminate,
  kImmediate,
  kImmediateSolicited,
  kAtomicRequest,
  kAtomicResponse,
};

// The untagged queues. Each numbers its messages from 1, in each direction.
enum class DdpQueue : uint8_t { kSends, kRequests, kTerminate, kAtomicResponses, kNone };
inline constexpr size_t kDdpQueues = 4;

struct RdmapInfo {
  std::string_view name;
  DdpQueue queue;  // kNone: it is tagged.
  bool is_solicited = false;
  bool invalidates = false;
};

inline constexpr std::array<RdmapInfo, 12> kRdmapOpcodes{{
    {"Write", DdpQueue::kNone},
    {"Read Request", DdpQueue::kRequests},
    {"Read Response", DdpQueue::kNone},
    {"Send", DdpQueue::kSends},
    {"Send with Invalidate", DdpQueue::kSends, false, true},
    {"Send", DdpQueue::kSends, true},
    {"Send with Invalidate", DdpQueue::kSends, true, true},
    {"Terminate", DdpQueue::kTerminate},
    {"Immediate Data", DdpQueue::kSends},
    {"Immediate Data", DdpQueue::kSends, true},
    {"Atomic Request", DdpQueue::kRequests},
    {"Atomic Response", DdpQueue::kAtomicResponses},
}};

// Why a stream is terminated: a layer and an error type of four bits each, then an error code.
enum class Cause : uint16_t {
  kLocalCatastrophe = 0x0000,  // RDMAP: RFC 5040, 4.8
  kInvalidStag = 0x0100,
  kOutOfBounds = 0x0101,
  kNoAccessRight = 0x0102,
  kForeignStag = 0x0103,
  kOffsetWraps = 0x0104,
  kCannotInvalidate = 0x0109,
  kBadRdmapVersion = 0x0205,
  kUnexpectedOpcode = 0x0206,
  kStreamCatastrophe = 0x0207,
  kDdpCatastrophe = 0x1000,  // DDP: RFC 5041, 7.2
  kTaggedInvalidStag = 0x1100,
  kTaggedOutOfBounds = 0x1101,
  kTaggedForeignStag = 0x1102,
  kTaggedOffsetWraps = 0x1103,
  kTaggedBadVersion = 0x1104,
  kInvalidQueue = 0x1201,
  kNoBuffer = 0x1202,
  kInvalidMsn = 0x1203,
  kInvalidOffset = 0x1204,
  kTooLong = 0x1205,
  kUntaggedBadVersion = 0x1206,
  kBadCrc = 0x2002,  // MPA: RFC 5044, 8 and RFC 6581, 8
  kBadMarker = 0x2003,
  kInsufficientIrd = 0x2006,
  kNoMatchingRtr = 0x2007,
};

// The first byte of a cause.
enum class ErrorType : uint8_t {
  kRemoteProtection = 0x01,
  kRemoteOperation = 0x02,
  kTaggedBuffer = 0x11,
  kUntaggedBuffer = 0x12,
};
constexpr ErrorType type_of(Cause cause) {
  return static_cast<ErrorType>(static_cast<uint16_t>(cause) >> 8);
}
std::string_view describe(Cause cause) noexcept;

struct TaggedHeader {
  uint8_t ddp_control;
  uint8_t rdmap_control;
  Be32 stag;
  Be64 offset;
};

struct UntaggedHeader {
  uint8_t ddp_control;
  uint8_t rdmap_control;
  Be32 invalidate_stag;
  Be32 queue;
  Be32 msn;
  Be32 offset;
};

struct ReadRequest {
  Be32 sink_stag;
  Be64 sink_offset;
  Be32 size;
  Be32 source_stag;
  Be64 source_offset;
};

struct AtomicRequest {
  static constexpr uint32_t kFetchAdd = 0;
  static constexpr uint32_t kCompareSwap = 2;

  Be32 reserved_opcode;
  Be32 id;
  Be32 stag;
  Be64 offset;
  Be64 add_or_swap;
  Be64 add_or_swap_mask;
  Be64 compare;
  Be64 compare_mask;

  constexpr uint32_t opcode() const { return reserved_opcode.value() & 0xf; }
  // What the operation makes of a word (RFC 7306, 5.1).
  uint64_t apply(uint64_t original) const noexcept;
};

struct AtomicResponse {
  Be32 id;
  Be64 original;
};

// Verbs have 32 bits of immediate data, and RFC 7306 has 64.
struct ImmediateData {
  Be32 value;
  Be32 unused;
};

static_assert(sizeof(TaggedHeader) == 14 && sizeof(UntaggedHeader) == 18 &&
              sizeof(ReadRequest) == 28 && sizeof(AtomicRequest) == 52 &&
              sizeof(AtomicResponse) == 12);

struct Segment {
  RdmapOpcode opcode = RdmapOpcode::kWrite;
  bool is_last = true;
  uint32_t stag = 0;    // Where a tagged segment goes, or what a Send invalidates.
  uint32_t msn = 0;     // Of an untagged segment.
  uint64_t offset = 0;  // In the tagged buffer, or in the untagged message.
  ConstBytes payload;

  constexpr const RdmapInfo& info() const { return kRdmapOpcodes[static_cast<size_t>(opcode)]; }
  constexpr bool is_tagged() const { return info().queue == DdpQueue::kNone; }
  constexpr size_t header_size() const {
    return is_tagged() ? sizeof(TaggedHeader) : sizeof(UntaggedHeader);
  }
};

Result<Segment, Cause> parse_segment(ConstBytes ulpdu) noexcept;
// Returns where the payload goes.
std::byte* write_segment_header(std::byte* ulpdu, const Segment& segment) noexcept;

struct Terminate {
  Cause cause = Cause::kLocalCatastrophe;
  std::optional<Segment> culprit;  // The header of the segment that was refused.
};

inline constexpr size_t kMaxTerminateSize = 2 * sizeof(UntaggedHeader) + 6 + sizeof(ReadRequest);

// Writes the whole ULPDU, quoting what the cause calls for of `culprit`, a ULPDU that may be empty
// or malformed. Returns the size.
size_t write_terminate(std::byte* ulpdu, Cause cause, ConstBytes culprit) noexcept;
// A message that is cut short still terminates, so this makes the best of any payload.
Terminate parse_terminate(ConstBytes payload) noexcept;

}  // namespace softrnic::wire
