#include "tools/interop/packets.h"

#include "tools/ladder/labels.h"

namespace softrnic::interop {

using wire::Be24;
using wire::Be32;
using wire::Be64;
using wire::Operation;

Packet Packet::of(const wire::Packet& parsed) {
  return {parsed, {parsed.payload.begin(), parsed.payload.end()}};
}

Data Packet::encode() const {
  Data bytes(packet_size(bth.opcode, payload.size()));
  std::ranges::copy(payload, write_packet(bytes.data(), *this, payload.size()).begin());
  return bytes;
}

std::string Packet::label() const {
  return fmt::format("{}{}{}", ladder::label(wire::Packet{*this, payload}),
                     has_bad_icrc ? ", bad ICRC" : "",
                     wire::Path{.traffic_class = traffic_class}.is_congested() ? ", ECN mark" : "");
}

Burst Sender::split(Operation operation, wire::Psn first, ConstBytes data,
                    std::optional<uint32_t> immediate) const {
  Burst burst;
  do {
    const ConstBytes part = data.first(std::min(mtu_, data.size()));
    data = data.subspan(part.size());
    const wire::Opcode opcode(service_, operation, wire::position(burst.empty(), data.empty()),
                              immediate && data.empty() ? wire::kImmDt : 0);
    burst.push_back({{.bth = wire::Bth::make(opcode, destination_, first + burst.size()),
                      .deth = {.qkey = Be32(kDatagramKey), .source_qp = Be24(source_.value())},
                      .aeth = {wire::Syndrome::ack()},
                      .trailer = Be32(immediate.value_or(0))},
                     {part.begin(), part.end()}});
  } while (!data.empty());
  return burst;
}

Burst Sender::request(Operation operation, ConstBytes data, std::optional<uint32_t> immediate) {
  Burst burst = split(operation, next_, data, immediate);
  if (service_ == wire::Service::kRc) burst.back().bth.ack_request = wire::Bth::kAckRequest;
  next_ = next_ + burst.size();
  return burst;
}

Burst Sender::send(ConstBytes data, std::optional<uint32_t> immediate) {
  return request(Operation::kSend, data, immediate);
}

Burst Sender::write(Remote target, ConstBytes data, std::optional<uint32_t> immediate) {
  Burst burst = request(Operation::kWrite, data, immediate);
  burst.front().reth = {Be64(target.address), Be32(target.key), Be32(data.size())};
  return burst;
}

Packet Sender::read(Remote source, size_t length) {
  Packet packet = request(Operation::kRead, {}).front();
  packet.reth = {Be64(source.address), Be32(source.key), Be32(length)};
  if (length > 0) next_ = next_ + (length - 1) / mtu_;
  return packet;
}

Packet Sender::fetch_add(Remote word, uint64_t addend) {
  Packet packet = request(Operation::kFetchAdd, {}).front();
  packet.atomic = {Be64(word.address), Be32(word.key), Be64(addend)};
  return packet;
}

Packet Sender::compare_swap(Remote word, uint64_t compare, uint64_t swap) {
  Packet packet = request(Operation::kCompareSwap, {}).front();
  packet.atomic = {Be64(word.address), Be32(word.key), Be64(swap), Be64(compare)};
  return packet;
}

Packet Sender::acknowledge(const Packet& request, wire::Syndrome syndrome) const {
  Packet packet = split(Operation::kAcknowledge, request.psn(), {}, {}).front();
  packet.aeth.syndrome = syndrome;
  return packet;
}

Burst Sender::read_response(const Packet& request, ConstBytes data) const {
  return split(Operation::kReadResponse, request.psn(), data, {});
}

Packet Sender::atomic_response(const Packet& request, uint64_t original) const {
  Packet packet = split(Operation::kAtomicAcknowledge, request.psn(), {}, {}).front();
  packet.original = Be64(original);
  return packet;
}

Packet Sender::congestion_notice() const {
  Packet packet{
      {wire::Bth::make({wire::Service::kCnp, Operation::kCongestionNotice}, destination_, {})},
      Data(16)};
  packet.bth.se_m_pad_tver = 0;
  packet.bth.fecn_becn = wire::Bth::kBackwardCongestion;
  return packet;
}

void expect_same(const Packet& expected, const Packet& observed) {
  const wire::OpcodeInfo& info = expected.info();
  const bool is_plain_ack = expected.aeth.syndrome.kind() == wire::Syndrome::Kind::kAck;
  const bool answers_alike =
      !info.has(wire::kAeth) ||
      (is_plain_ack ? observed.aeth.syndrome.kind() == wire::Syndrome::Kind::kAck
                    : observed.aeth.syndrome == expected.aeth.syndrome);
  // A datagram's PSN is not checked by anyone.
  if (expected.bth.opcode != observed.bth.opcode || !answers_alike ||
      (expected.psn() != observed.psn() && !info.has(wire::kDeth))) {
    fail_case(expected.label(), observed.label());
  }
  expect_equal("a payload", expected.payload, observed.payload);
  expect_equal("the P_Key", wire::kDefaultPkey, observed.bth.pkey.value());
  expect_equal("the solicited bit", expected.bth.is_solicited(), observed.bth.is_solicited());
  if (info.has(wire::kReth))
    expect_equal("a RETH", bytes_of(expected.reth), bytes_of(observed.reth));
  if (info.has(wire::kDeth))
    expect_equal("a DETH", bytes_of(expected.deth), bytes_of(observed.deth));
  if (info.has(wire::kImmDt))
    expect_equal("immediate data", expected.trailer.value(), observed.trailer.value());
  if (info.has(wire::kAtomicEth)) {
    const size_t size = info.operation == Operation::kFetchAdd ? offsetof(wire::AtomicEth, compare)
                                                               : sizeof(wire::AtomicEth);
    expect_equal("an AtomicETH", bytes_of(expected.atomic).first(size),
                 bytes_of(observed.atomic).first(size));
  }
}

}  // namespace softrnic::interop
