#pragma once

#include <optional>
#include <string_view>

#include "dataplane/memory/key_table.h"
#include "dataplane/wire/rdmap.h"

namespace softrnic::iwarp {

using wire::Cause;
using wire::RdmapOpcode;
using wire::Segment;

// Why a stream cannot go on: for the peer, and for our log.
struct Fault {
  Fault() = default;
  Fault(Cause code) noexcept : cause(code), reason(describe(code)) {}
  Fault(Cause code, std::string_view why) noexcept : cause(code), reason(why) {}

  Cause cause{};
  std::string_view reason;
  memory::Refusal refusal;  // If a key is the reason.
};
inline constexpr std::nullopt_t kDone = std::nullopt;

// DDP checks the key of a Write, and RDMAP that of a request. They have codes of their own.
enum class Checker : uint8_t { kDdp, kRdmap };
Fault refuse_access(Checker checker, const memory::Refusal& refusal) noexcept;

// What a program hears of a Terminate, whichever side sent it.
ibv_event_type event_for(Cause cause) noexcept;
ibv_wc_status status_for(Cause cause) noexcept;

// Says which of the peer's messages ends the stream, if `culprit` is one, and why.
void log_refusal(uint32_t qp_number, const memory::KeyTable& keys, const Fault& fault,
                 ConstBytes culprit) noexcept;
void log_terminate(uint32_t qp_number, const wire::Terminate& terminate) noexcept;

// The payload of a message that is one segment of a fixed size.
template <Plain Body>
Result<Body, Cause> body_of(const Segment& segment) noexcept {
  if (segment.offset != 0) return Cause::kInvalidOffset;
  if (segment.payload.size() > sizeof(Body)) return Cause::kTooLong;
  if (segment.payload.size() < sizeof(Body) || !segment.is_last) return Cause::kStreamCatastrophe;
  return load<Body>(segment.payload.data());
}

}  // namespace softrnic::iwarp
