#include "dataplane/iwarp/fault.h"

#include "base/log.h"

namespace softrnic::iwarp {
namespace {

using memory::KeyError;
using wire::ErrorType;

Cause cause_of(Checker checker, KeyError error, bool wraps) {
  using enum Cause;
  const bool is_ddp = checker == Checker::kDdp;
  switch (error) {
    case KeyError::kWrongDomain:
    case KeyError::kWrongQp: return is_ddp ? kTaggedForeignStag : kForeignStag;
    case KeyError::kOutOfBounds:
      if (wraps) return is_ddp ? kTaggedOffsetWraps : kOffsetWraps;
      return is_ddp ? kTaggedOutOfBounds : kOutOfBounds;
    case KeyError::kNoPermission: return is_ddp ? kTaggedInvalidStag : kNoAccessRight;
    default: return is_ddp ? kTaggedInvalidStag : kInvalidStag;
  }
}

}  // namespace

Fault refuse_access(Checker checker, const memory::Refusal& refusal) noexcept {
  const auto [error, access] = refusal;
  if (error == KeyError::kMisaligned) return {Cause::kStreamCatastrophe, describe(error)};
  const bool wraps = access.address + access.length < access.address;
  Fault fault(cause_of(checker, error, wraps), describe(error));
  fault.refusal = refusal;
  return fault;
}

ibv_wc_status status_for(Cause cause) noexcept {
  switch (type_of(cause)) {
    case ErrorType::kRemoteProtection:
    case ErrorType::kTaggedBuffer: return IBV_WC_REM_ACCESS_ERR;
    case ErrorType::kRemoteOperation:
    case ErrorType::kUntaggedBuffer: return IBV_WC_REM_INV_REQ_ERR;
  }
  return IBV_WC_REM_OP_ERR;
}

ibv_event_type event_for(Cause cause) noexcept {
  const ibv_wc_status status = status_for(cause);
  if (status == IBV_WC_REM_ACCESS_ERR) return IBV_EVENT_QP_ACCESS_ERR;
  return status == IBV_WC_REM_INV_REQ_ERR ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_FATAL;
}

void log_refusal(uint32_t qp_number, const memory::KeyTable& keys, const Fault& fault,
                 ConstBytes culprit) noexcept {
  const auto segment = wire::parse_segment(culprit);
  if (!segment) {
    log::warn("QP {:#x}: terminated the stream: {}", qp_number, fault.reason);
  } else if (fault.refusal) {
    const char* name = segment->opcode == RdmapOpcode::kAtomicRequest ? "atomic"
                       : segment->opcode == RdmapOpcode::kWrite       ? "WRITE"
                                                                      : "READ";
    log::warn("QP {:#x} refuses its peer: {} of {} bytes {}", qp_number, name,
              fault.refusal.access.length, keys.explain(fault.refusal).view());
  } else {
    log::warn("QP {:#x}: refused the peer's {}: {}", qp_number, segment->info().name, fault.reason);
  }
}

void log_terminate(uint32_t qp_number, const wire::Terminate& terminate) noexcept {
  const auto code = static_cast<unsigned>(terminate.cause);
  log::warn("QP {:#x}: the peer terminated the stream{}{}: {} (layer {}, type {}, code {})",
            qp_number, terminate.culprit ? " at our " : "",
            terminate.culprit ? terminate.culprit->info().name : "", describe(terminate.cause),
            code >> 12, code >> 8 & 0xf, code & 0xff);
}

}  // namespace softrnic::iwarp
