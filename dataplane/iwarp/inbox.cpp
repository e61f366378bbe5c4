#include "dataplane/iwarp/inbox.h"

namespace softrnic::iwarp {
namespace {

using memory::KeyError;

memory::Part part_of(const Segment& segment) {
  return segment.is_last ? memory::Part::kLast : memory::Part::kNotLast;
}

}  // namespace

Inbox::Inbox(queue::WorkQueues& qp) : qp_(qp), side_(qp.receive_side(0)), receive_(qp) {}

// An empty segment needs no key (RFC 5041, 7.1).
std::optional<Fault> Inbox::place_write(const Segment& segment) noexcept {
  const size_t size = segment.payload.size();
  write_length_ = (is_within_write_ ? write_length_ : 0) + size;
  is_within_write_ = !segment.is_last;
  const memory::Access target{segment.stag, IBV_ACCESS_REMOTE_WRITE, segment.offset, size};
  const memory::Refusal refusal = qp_.shared().dma.write(qp_.accessor(), target, 0, segment.payload,
                                                         part_of(segment), written_word_);
  return refusal ? std::optional(refuse_access(Checker::kDdp, refusal)) : kDone;
}

std::optional<Fault> Inbox::place_send(const Segment& segment) noexcept {
  if (segment.offset != offset_) return Cause::kInvalidOffset;
  if (const auto failure = receive_.place(offset_, segment.payload, part_of(segment))) {
    receive_.fail(failure->status);
    if (failure->status == IBV_WC_LOC_LEN_ERR) return Cause::kTooLong;
    return Fault(Cause::kDdpCatastrophe, describe(failure->error));
  }
  offset_ += segment.payload.size();
  if (!segment.is_last) return kDone;

  ibv_wc wc{.opcode = IBV_WC_RECV, .byte_len = static_cast<uint32_t>(offset_)};
  if (segment.info().invalidates) {
    const KeyError error = qp_.shared().keys.invalidate_window(qp_.accessor(), segment.stag);
    if (error != KeyError::kNone) {
      receive_.fail(IBV_WC_MW_BIND_ERR);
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

void Inbox::complete(const ibv_wc& wc, bool solicited) noexcept {
  offset_ = write_length_ = 0;
  receive_.complete(wc, solicited);
}

void Inbox::flush() noexcept {
  receive_.flush();
  reset();
}

void Inbox::reset() noexcept {
  receive_.reset();
  offset_ = write_length_ = written_word_.size = 0;
}

}  // namespace softrnic::iwarp
