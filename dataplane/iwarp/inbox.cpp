#include "dataplane/iwarp/inbox.h"

#include "base/log.h"
#include "dataplane/limits.h"
#include "dataplane/memory/user_memory.h"

namespace softrnic::iwarp {

using memory::KeyError;

Inbox::Inbox(queue::WorkQueues& qp) : qp_(qp), side_(qp.receive_side(0)) {
  receive_.sges.reserve(side_.queue->config().max_sges);
}

// An empty segment needs no key (RFC 5041, 7.1).
std::optional<Fault> Inbox::place_write(const Segment& segment) noexcept {
  const size_t size = segment.payload.size();
  write_length_ = (is_within_write_ ? write_length_ : 0) + size;
  is_within_write_ = !segment.is_last;
  if (size == 0) return kDone;
  const auto memory = qp_.shared().keys.translate(qp_.accessor(), segment.stag, segment.offset,
                                                  size, IBV_ACCESS_REMOTE_WRITE);
  if (memory && memory::write_user_memory(*memory, segment.payload)) return kDone;
  return refuse_access(Checker::kDdp, memory ? KeyError::kUnmapped : memory.error(), segment.offset,
                       size);
}

bool Inbox::take_receive() noexcept {
  if (!holds_receive_) holds_receive_ = side_.queue->take(receive_, qp_.shared().observer);
  return holds_receive_;
}

std::optional<Fault> Inbox::place_send(const Segment& segment) noexcept {
  if (segment.offset != offset_) return Cause::kInvalidOffset;
  offset_ += segment.payload.size();
  if (offset_ > std::min(receive_.capacity, kMaxMessageSize)) {
    log::warn("QP {:#x}, wr_id {:#x}: the message is longer than the receive buffer of {} bytes",
              qp_.number().value(), receive_.wr_id, receive_.capacity);
    fail_receive(IBV_WC_LOC_LEN_ERR);
    return Cause::kTooLong;
  }
  memory::KeyTable& keys = qp_.shared().keys;
  const memory::Accessor owner{side_.queue->config().domain, qp_.number().value()};
  KeyError error = keys.scatter(owner, receive_.sges, segment.offset, segment.payload);
  if (error != KeyError::kNone) {
    log::warn("QP {:#x}, wr_id {:#x}: the receive buffer {}", qp_.number().value(), receive_.wr_id,
              keys.explain_failure(error).view());
    fail_receive(IBV_WC_LOC_PROT_ERR);
    return Fault(Cause::kDdpCatastrophe, describe(error));
  }
  if (!segment.is_last) return kDone;

  ibv_wc wc{.opcode = IBV_WC_RECV, .byte_len = static_cast<uint32_t>(offset_)};
  if (segment.info().invalidates) {
    error = keys.invalidate_window(qp_.accessor(), segment.stag);
    if (error != KeyError::kNone) {
      fail_receive(IBV_WC_MW_BIND_ERR);
      return Fault(Cause::kCannotInvalidate, describe(error));
    }
    wc.wc_flags = IBV_WC_WITH_INV;
    wc.invalidated_rkey = segment.stag;
  }
  complete(wc, segment.info().is_solicited);
  return kDone;
}

std::optional<Fault> Inbox::place_immediate(const Segment& segment) noexcept {
  if (offset_ != 0) return Cause::kUnexpectedOpcode;
  const auto immediate = body_of<wire::ImmediateData>(segment);
  if (!immediate) return immediate.error();
  ibv_wc wc{.opcode = IBV_WC_RECV_RDMA_WITH_IMM, .byte_len = write_length_};
  wc.wc_flags = IBV_WC_WITH_IMM;
  wc.imm_data = immediate->value.raw();
  complete(wc, segment.info().is_solicited);
  return kDone;
}

void Inbox::complete(ibv_wc wc, bool solicited) noexcept {
  wc.wr_id = receive_.wr_id;
  reset();
  qp_.complete_receive(*side_.cq, wc, solicited);
}

void Inbox::fail_receive(ibv_wc_status status) noexcept {
  complete({.status = status, .opcode = IBV_WC_RECV}, false);
}

void Inbox::flush() noexcept {
  if (holds_receive_) fail_receive(IBV_WC_WR_FLUSH_ERR);
}

void Inbox::reset() noexcept {
  holds_receive_ = false;
  offset_ = 0;
  write_length_ = 0;
}

}  // namespace softrnic::iwarp
