#include "dataplane/iwarp/responder.h"

#include <algorithm>

#include "dataplane/memory/user_memory.h"

namespace softrnic::iwarp {
namespace {

using wire::AtomicRequest;
using wire::Be32;
using wire::Be64;
using wire::ReadRequest;

Fault unmapped() { return refuse_access(Checker::kRdmap, memory::KeyError::kUnmapped, 0, 0); }

template <Plain Body>
std::optional<Fault> check_form(const Segment& segment) {
  const auto body = body_of<Body>(segment);
  return body ? std::optional<Fault>() : body.error();
}

}  // namespace

Responder::Responder(queue::WorkQueues& qp, FpduWriter& writer, size_t depth)
    : qp_(qp), writer_(writer), requests_(depth) {}

// A request takes effect, or fails, before the messages that follow it. Only if a READ is still
// ahead of it does that wait for its turn.
std::optional<Fault> Responder::receive(const Segment& segment, ConstBytes ulpdu) noexcept {
  const bool is_atomic = segment.opcode == RdmapOpcode::kAtomicRequest;
  const std::optional<Fault> form =
      is_atomic ? check_form<AtomicRequest>(segment) : check_form<ReadRequest>(segment);
  if (form) return form;
  if (tail_ - head_ == requests_.size()) {
    return Fault(Cause::kNoBuffer, "it has more READs and atomics in flight than was agreed");
  }
  const bool is_first = !has_output();
  const bool is_due = is_first || at(tail_ - 1).is_executed;
  Request& request = at(tail_++);
  request = {.size = static_cast<uint8_t>(ulpdu.size()), .is_atomic = is_atomic};
  std::ranges::copy(ulpdu, request.bytes.begin());

  if (is_atomic && is_due) {
    const std::optional<Fault> fault = execute_atomic(request);
    if (is_first) return fault;
  } else if (is_first) {
    const auto memory = admit(load<ReadRequest>(request.body()));
    if (!memory) return memory.error();
  }
  return kDone;
}

std::optional<Fault> Responder::send_next() noexcept {
  Request& request = at(head_);
  if (!request.is_atomic) return send_read_data(request);
  if (!request.is_executed) {
    if (const std::optional<Fault> fault = execute_atomic(request)) return fault;
  }
  const wire::AtomicResponse response{load<AtomicRequest>(request.body()).id,
                                      Be64(request.original)};
  writer_.stage(RdmapOpcode::kAtomicResponse, bytes_of(response));
  ++head_;
  return kDone;
}

// The key is checked for each segment, since it may be deregistered in the middle of a message.
std::optional<Fault> Responder::send_read_data(Request& request) noexcept {
  auto read = load<ReadRequest>(request.body());
  const auto memory = admit(read);
  if (!memory) return memory.error();
  const Bytes payload = writer_.begin({.opcode = RdmapOpcode::kReadResponse,
                                       .stag = read.sink_stag.value(),
                                       .offset = read.sink_offset.value()},
                                      read.size.value());
  if (!memory::read_user_memory(payload, *memory)) return unmapped();
  writer_.commit();

  read.sink_offset = Be64(read.sink_offset.value() + payload.size());
  read.source_offset = Be64(read.source_offset.value() + payload.size());
  read.size = Be32(read.size.value() - payload.size());
  store(request.body(), read);
  is_within_message_ = read.size.value() > 0;
  if (!is_within_message_) ++head_;
  return kDone;
}

std::optional<Fault> Responder::execute_atomic(Request& request) noexcept {
  const auto atomic = load<AtomicRequest>(request.body());
  if (atomic.opcode() != AtomicRequest::kFetchAdd &&
      atomic.opcode() != AtomicRequest::kCompareSwap) {
    return Cause::kUnexpectedOpcode;
  }
  const uint64_t address = atomic.offset.value();
  const auto memory =
      admit(atomic.stag.value(), address, sizeof(uint64_t), IBV_ACCESS_REMOTE_ATOMIC);
  if (!memory) return memory.error();
  if ((address | *memory) % sizeof(uint64_t) != 0) {
    return Fault(Cause::kStreamCatastrophe, "the address is not a multiple of 8");
  }
  // With their masks, both operations are more than one instruction can do.
  for (uint64_t guess = 0; !request.is_executed; guess = request.original) {
    const auto seen = memory::compare_swap_user_memory(*memory, guess, atomic.apply(guess));
    if (!seen) return unmapped();
    request.original = *seen;
    request.is_executed = *seen == guess;
  }
  return kDone;
}

Result<uintptr_t, Fault> Responder::admit(const ReadRequest& read) noexcept {
  if (read.size.value() == 0) return uintptr_t{0};  // It needs no key (RFC 5040, 5.2.1).
  return admit(read.source_stag.value(), read.source_offset.value(), read.size.value(),
               IBV_ACCESS_REMOTE_READ);
}

Result<uintptr_t, Fault> Responder::admit(uint32_t stag, uint64_t address, uint64_t length,
                                          unsigned access) noexcept {
  const auto memory = qp_.shared().keys.translate(qp_.accessor(), stag, address, length, access);
  if (!memory) return refuse_access(Checker::kRdmap, memory.error(), address, length);
  return *memory;
}

}  // namespace softrnic::iwarp
