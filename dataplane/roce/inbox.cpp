#include "dataplane/roce/inbox.h"

#include "base/log.h"
#include "dataplane/limits.h"
#include "dataplane/memory/user_memory.h"
#include "dataplane/wire/network_headers.h"

namespace softrnic::roce {
namespace {

using memory::KeyError;
using queue::ReceiveSide;

std::string_view name_of_access(unsigned access) {
  if (access == IBV_ACCESS_REMOTE_READ) return "READ";
  return access == IBV_ACCESS_REMOTE_WRITE ? "WRITE" : "atomic";
}

uint32_t most_sges(const queue::QpConfig& config) {
  if (config.xrc_domain != nullptr) return kMaxSges;
  return config.srq != nullptr ? config.srq->config().max_sges : config.capacity.max_recv_sge;
}

}  // namespace

RequestStatus refuse(const Endpoint& qp, const RemoteAccess& request, KeyError error) noexcept {
  qp.explain_refusal(Phrase("{} of {} bytes {}", name_of_access(request.access), request.length,
                            qp.keys().explain_failure(error).view()));
  return RequestStatus::kAccessError;
}

Result<uintptr_t, RequestStatus> admit(Endpoint& qp, memory::Domain domain,
                                       const RemoteAccess& request) noexcept {
  if ((qp.attributes().qp_access_flags & request.access) == 0) {
    qp.explain_refusal(
        Phrase("the target's qp_access_flags allow no {}", name_of_access(request.access)));
    return RequestStatus::kInvalidOpcode;
  }
  if (request.length > kMaxMessageSize) return RequestStatus::kInvalidRequest;
  if (request.length == 0) return uintptr_t{0};
  const auto memory = qp.keys().translate({domain, qp.number().value()}, request.rkey,
                                          request.address, request.length, request.access);
  if (!memory) return refuse(qp, request, memory.error());
  return *memory;
}

Inbox::Inbox(Endpoint& qp) : qp_(qp) { receive_.sges.reserve(most_sges(qp.config())); }

RequestStatus Inbox::place(const Packet& packet) noexcept {
  const wire::OpcodeInfo& info = packet.info();
  if (!is_in_order(packet)) return RequestStatus::kInvalidOpcode;
  const size_t size = packet.payload.size();
  if (info.is_last() ? size > qp_.mtu() : size != qp_.mtu()) {
    log::warn("QP {:#x}: peer's path MTU is {}{}, ours {}", qp_.number().value(),
              info.is_last() ? "at least " : "", std::bit_ceil(size), qp_.mtu());
    qp_.link().leave_note(qp_.number(),
                          Phrase("peer's path MTU is {}, ours {}{}", qp_.mtu(),
                                 info.is_last() ? "at least " : "", std::bit_ceil(size)));
    return RequestStatus::kInvalidRequest;
  }
  if (info.is_first()) {
    offset_ = 0;
    xrc_srq_ = packet.xrceth.srq.value();
    write_ = packet.reth;
  }
  const ReceiveSide side = qp_.receive_side(xrc_srq_);
  if (side.queue == nullptr) return RequestStatus::kAccessError;

  const RequestStatus status =
      info.operation == Operation::kSend ? place_send(packet, side) : place_write(packet, side);
  if (status == RequestStatus::kDone)
    operation_ = info.is_last() ? Operation::kNone : info.operation;
  return status;
}

bool Inbox::is_in_order(const Packet& packet) const noexcept {
  return operation_ == (packet.info().is_first() ? Operation::kNone : packet.info().operation);
}

RequestStatus Inbox::place_send(const Packet& packet, const ReceiveSide& side) noexcept {
  if (!take_receive(side)) return RequestStatus::kNoReceive;
  const RequestStatus status = append(packet.payload, side);
  if (status != RequestStatus::kDone || !packet.info().is_last()) return status;

  if (packet.info().has(wire::kIeth)) {
    const uint32_t key = packet.trailer.value();
    const KeyError error = qp_.keys().invalidate_window({side.domain, qp_.number().value()}, key);
    if (error != KeyError::kNone) {
      qp_.explain_refusal(Phrase("rkey {:#x} cannot be invalidated: {}", key, describe(error)));
      fail_receive(side, IBV_WC_MW_BIND_ERR);
      return RequestStatus::kAccessError;
    }
  }
  return complete(side, make_completion(packet), packet.bth.is_solicited());
}

RequestStatus Inbox::place_write(const Packet& packet, const ReceiveSide& side) noexcept {
  const uint64_t end = offset_ + packet.payload.size();
  const RemoteAccess request{write_.address.value(), write_.rkey.value(), write_.length.value(),
                             IBV_ACCESS_REMOTE_WRITE};
  if (packet.info().is_last() ? end != request.length : end >= request.length) {
    return RequestStatus::kInvalidRequest;
  }
  // Checked for each packet, since the key may be deregistered in the middle of a message.
  const auto memory = admit(qp_, side.domain, request);
  if (!memory) return memory.error();
  const bool notifies = packet.info().has(wire::kImmDt);
  if (notifies && !take_receive(side)) return RequestStatus::kNoReceive;
  memory::prefetch_user_memory(*memory + offset_, packet.payload.size(), request.length - offset_);
  if (!memory::write_user_memory(*memory + offset_, packet.payload)) {
    return refuse(qp_, request, KeyError::kUnmapped);
  }
  offset_ = end;
  if (!notifies) return RequestStatus::kDone;
  return complete(side, make_completion(packet), packet.bth.is_solicited());
}

RequestStatus Inbox::place_datagram(const wire::Path& arrival, const Packet& packet) noexcept {
  const ReceiveSide side = qp_.receive_side(0);
  if (!take_receive(side)) return RequestStatus::kNoReceive;
  offset_ = 0;
  const auto grh = make_grh_area(arrival, packet_size(packet.bth.opcode, packet.payload.size()));
  for (const ConstBytes part : {ConstBytes(grh), packet.payload}) {
    if (const RequestStatus status = append(part, side); status != RequestStatus::kDone)
      return status;
  }
  ibv_wc wc = make_completion(packet);
  wc.wc_flags |= IBV_WC_GRH;
  wc.src_qp = packet.deth.source_qp.value();
  // RoCE has no service level here. ConnectX reports the kind of network header in its place, and
  // programs have come to read it: 0 for a GRH, 1 for IPv6, 2 for IPv4.
  if (!arrival.is_v1()) wc.sl = arrival.has_ipv4_header() ? 2 : 1;
  return complete(side, wc, packet.bth.is_solicited());
}

bool Inbox::take_receive(const ReceiveSide& side) noexcept {
  if (!holds_receive_) holds_receive_ = side.queue->take(receive_, qp_.shared().observer);
  return holds_receive_;
}

RequestStatus Inbox::append(ConstBytes data, const ReceiveSide& side) noexcept {
  if (offset_ + data.size() > std::min(receive_.capacity, kMaxMessageSize)) {
    explain(Phrase("the message is longer than the receive buffer of {} bytes", receive_.capacity));
    // An unreliable QP drops the message, and keeps the buffer for the next (9.9.3.1, class D).
    if (!qp_.is_reliable()) return RequestStatus::kNoReceive;
    fail_receive(side, IBV_WC_LOC_LEN_ERR);
    return RequestStatus::kInvalidRequest;
  }
  const memory::Accessor accessor{side.queue->config().domain, qp_.number().value()};
  if (const KeyError error = qp_.keys().scatter(accessor, receive_.sges, offset_, data);
      error != KeyError::kNone) {
    explain(Phrase("the receive buffer {}", qp_.keys().explain_failure(error).view()));
    fail_receive(side, IBV_WC_LOC_PROT_ERR);
    return RequestStatus::kOperationalError;
  }
  offset_ += data.size();
  return RequestStatus::kDone;
}

void Inbox::explain(const Phrase& cause) const noexcept {
  log::warn("QP {:#x}, wr_id {:#x}: {}", qp_.number().value(), receive_.wr_id, cause.view());
  qp_.link().leave_note(qp_.number(), cause);
}

ibv_wc Inbox::make_completion(const Packet& packet) const noexcept {
  ibv_wc wc{};
  wc.opcode = packet.info().operation == Operation::kSend ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
  wc.byte_len = static_cast<uint32_t>(offset_);
  wc.src_qp = qp_.peer().value();
  if (packet.info().has(wire::kImmDt)) {
    wc.wc_flags = IBV_WC_WITH_IMM;
    wc.imm_data = packet.trailer.raw();
  } else if (packet.info().has(wire::kIeth)) {
    wc.wc_flags = IBV_WC_WITH_INV;
    wc.invalidated_rkey = packet.trailer.value();
  }
  return wc;
}

// If the CQ has overrun, the program never learns of the message, so it must not be acknowledged.
RequestStatus Inbox::complete(const ReceiveSide& side, ibv_wc wc, bool solicited) noexcept {
  wc.wr_id = receive_.wr_id;
  holds_receive_ = false;
  qp_.complete_receive(*side.cq, wc, solicited);
  return qp_.state() == IBV_QPS_ERR ? RequestStatus::kOperationalError : RequestStatus::kDone;
}

void Inbox::fail_receive(const ReceiveSide& side, ibv_wc_status status) noexcept {
  ibv_wc wc{};
  wc.status = status;
  wc.opcode = IBV_WC_RECV;
  complete(side, wc, false);
}

void Inbox::flush() noexcept {
  const ReceiveSide side = qp_.receive_side(xrc_srq_);
  if (holds_receive_ && side.cq != nullptr) fail_receive(side, IBV_WC_WR_FLUSH_ERR);
  reset();
}

void Inbox::reset() noexcept {
  abandon_message();
  holds_receive_ = false;
}

}  // namespace softrnic::roce
