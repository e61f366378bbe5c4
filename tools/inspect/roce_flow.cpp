#include "tools/inspect/roce_flow.h"

#include <bit>

#include "tools/ladder/labels.h"

namespace softrnic::inspect {
namespace {

using wire::Operation;
using wire::Packet;
using wire::Psn;
using wire::Syndrome;

constexpr uint32_t kLeastMtu = 256;
// A PSN further back than this is no retransmission: the QP has been used anew.
constexpr int32_t kLongestWindow = 1 << 18;

uint32_t packets_for(uint32_t length, uint32_t mtu) {
  return length == 0 ? 1 : (length - 1) / mtu + 1;
}

bool is_atomic(Operation operation) {
  return operation == Operation::kCompareSwap || operation == Operation::kFetchAdd;
}

void tally(const Packet& packet, Side& side) {
  const Operation operation = packet.info().operation;
  Tally& tally = side[operation == Operation::kSend    ? Verb::kSend
                      : operation == Operation::kWrite ? Verb::kWrite
                      : operation == Operation::kRead  ? Verb::kRead
                                                       : Verb::kAtomic];
  tally.messages += packet.info().is_last() ? 1 : 0;
  tally.bytes += operation == Operation::kRead ? packet.reth.length.value()
                 : is_atomic(operation)        ? sizeof(uint64_t)
                                               : packet.payload.size();
  side.payload_bytes += packet.payload.size();
}

}  // namespace

void RoceFlow::expect(Psn first, uint32_t mtu) {
  next_ = first;
  mtu_ = mtu;
  open_message_ = Operation::kNone;
}

bool RoceFlow::has_sent(Psn psn) const {
  return next_ && static_cast<uint32_t>((*next_ + slack_) - psn - 1) < span_ + slack_;
}

void RoceFlow::add(const Packet& packet, Duration now, RoceFlow* reverse, Entry& entry) {
  if (packet.info().operation == Operation::kCongestionNotice) {
    return entry.find(Finding::kCnp, "a CNP from {}", entry.sender().address);
  }
  if (packet.bth.opcode.service() == wire::Service::kUd) return tally(packet, entry.sender());
  check_size(packet, entry);
  if (reverse != nullptr && reverse->mtu_ == 0) reverse->mtu_ = mtu_;
  if (packet.info().is_response()) return add_response(packet, now, reverse, entry);
  add_request(packet, now, entry);
}

void RoceFlow::add_request(const Packet& packet, Duration now, Entry& entry) {
  if (not_ready_ && not_ready_->first == packet.psn()) {
    entry.connection().rnr_stall += now - not_ready_->second;
    not_ready_.reset();
  }
  const Order order = place(packet, entry);
  if (order == Order::kRepeated) return;
  if (order == Order::kAfterGap) open_message_.reset();
  check_message(packet, entry);
  tally(packet, entry.sender());
}

RoceFlow::Order RoceFlow::place(const Packet& packet, Entry& entry) {
  const Psn psn = packet.psn();
  const int32_t ahead = psn - next_.value_or(psn);
  if (ahead < 0 && ahead >= -kLongestWindow) {
    entry.find(Finding::kRetransmission, "{} sends PSN {} again", entry.sender().address,
               psn.value());
    return Order::kRepeated;
  }
  const bool skips = static_cast<uint32_t>(ahead) > slack_;
  if (skips) {
    entry.find(Finding::kGap, "{} skips from PSN {} to {}", entry.sender().address,
               next_.value_or(psn).value(), psn.value());
  }
  const uint32_t length =
      packet.info().operation == Operation::kRead ? packet.reth.length.value() : 0;
  const uint32_t taken = packets_for(length, mtu_ != 0 ? mtu_ : wire::kMaxMtu);
  slack_ = mtu_ != 0 ? 0 : packets_for(length, kLeastMtu) - taken;
  span_ = std::min<uint32_t>(span_ + std::max(ahead, 0) + taken, kLongestWindow);
  next_ = psn + taken;
  return skips ? Order::kAfterGap : Order::kNext;
}

// All packets of a message but its last carry exactly the path MTU.
void RoceFlow::check_size(const Packet& packet, Entry& entry) {
  const size_t size = packet.payload.size();
  const bool is_last = packet.info().is_last();
  if (mtu_ == 0 && !is_last && size >= kLeastMtu && std::has_single_bit(size)) mtu_ = size;
  if (is_last ? mtu_ == 0 || size <= mtu_ : size == mtu_ && size != 0) return;
  entry.find(Finding::kViolation, "a {} has {} bytes, which does not fit the path MTU{}",
             ladder::name_of(packet.bth.opcode), size,
             mtu_ == 0 ? "" : fmt::format(" of {}", mtu_));
}

void RoceFlow::check_message(const Packet& packet, Entry& entry) {
  const wire::OpcodeInfo& info = packet.info();
  const bool is_in_order = open_message_ == (info.is_first() ? Operation::kNone : info.operation);
  if (open_message_ && !is_in_order) {
    entry.find(
        Finding::kViolation, "a {} comes {}", ladder::name_of(packet.bth.opcode),
        open_message_ == Operation::kNone ? "with no First before it" : "inside another message");
  }
  if (is_atomic(info.operation) && packet.atomic.address.value() % sizeof(uint64_t) != 0) {
    entry.find(Finding::kViolation, "an atomic's address, {:#x}, is not aligned",
               packet.atomic.address.value());
  }
  const bool is_followed = info.is_first() || is_in_order;
  if (info.operation == Operation::kWrite && is_followed) {
    if (info.is_first()) write_bytes_left_ = packet.reth.length.value();
    write_bytes_left_ -= std::ssize(packet.payload);
    if (info.is_last() && write_bytes_left_ != 0) {
      entry.find(Finding::kViolation, "a WRITE differs by {} bytes from the length in its RETH",
                 -write_bytes_left_);
    }
  }
  open_message_ = info.is_last() ? Operation::kNone : info.operation;
  if (!info.is_last() && !is_followed) open_message_.reset();
}

void RoceFlow::add_response(const Packet& packet, Duration now, RoceFlow* reverse, Entry& entry) {
  const Psn psn = packet.psn();
  const std::string& sender = entry.sender().address;
  if (packet.info().operation == Operation::kReadResponse) {
    const int32_t ahead = psn - next_read_response_.value_or(psn);
    if (ahead < 0 && ahead >= -kLongestWindow) {
      return entry.find(Finding::kRetransmission, "{} sends the READ response with PSN {} again",
                        sender, psn.value());
    }
    next_read_response_ = psn + 1;
    entry.sender().payload_bytes += packet.payload.size();
  }
  const Syndrome syndrome = packet.aeth.syndrome;
  if (!packet.info().has(wire::kAeth) || syndrome.kind() == Syndrome::Kind::kAck) return;

  const bool is_rnr = syndrome.kind() == Syndrome::Kind::kRnrNak;
  const bool is_defined =
      packet.info().operation == Operation::kAcknowledge &&
      (is_rnr || (syndrome.kind() == Syndrome::Kind::kNak &&
                  syndrome.nak_code() <= wire::NakCode::kRemoteOperationalError));
  entry.find(!is_defined ? Finding::kViolation
             : is_rnr    ? Finding::kRnrNak
                         : Finding::kNak,
             "{} answers PSN {} with {}", sender, psn.value(), ladder::name_of(syndrome));
  if (is_rnr && reverse != nullptr) reverse->not_ready_ = {psn, now};
}

}  // namespace softrnic::inspect
