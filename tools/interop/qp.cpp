#include "tools/interop/qp.h"

#include "tools/ladder/labels.h"

namespace softrnic::interop {
namespace {

using wire::Operation;

wire::Service service_of(ibv_qp_type type) {
  if (type == IBV_QPT_UD) return wire::Service::kUd;
  return type == IBV_QPT_UC ? wire::Service::kUc : wire::Service::kRc;
}

bool is_notice(const Packet& packet) {
  return packet.info().operation == Operation::kCongestionNotice;
}

bool may_precede(const Packet& packet, const Packet& wanted) {
  if (is_notice(packet)) return true;
  const bool is_ack = packet.info().operation == Operation::kAcknowledge &&
                      packet.aeth.syndrome.kind() == wire::Syndrome::Kind::kAck;
  return packet.bth.opcode.service() == wire::Service::kRc && packet.psn() - wanted.psn() < 0 &&
         (wanted.info().is_response() ? is_ack : !packet.info().is_response());
}

}  // namespace

wire::Qpn random_qpn(Random& random) { return wire::Qpn(0x100 + random.below(0xf0'0000)); }

Qp::Qp(Peer& peer, const QpOptions& options)
    : mtu(wire::mtu_bytes(peer.site.mtu())),
      peer_(peer),
      number_(random_qpn(peer.random)),
      wire_(
          peer, [this](const wire::Packet& packet) { return packet.destination() == number_; },
          options.version) {
  // Far from the wrap, which has cases of its own.
  const wire::Psn our_psn = options.first_psn.value_or(wire::Psn(1000 + peer.random.below(4000)));
  const wire::Psn their_psn = options.first_psn.value_or(wire::Psn(6000 + peer.random.below(3000)));
  const wire::Qpn other(peer.call(Message("open_qp")
                                      .with("type", options.type)
                                      .with("qp", number_.value())
                                      .with("v1", wire_.path().is_v1())
                                      .with("mtu", peer.site.mtu())
                                      .with("receive_psn", our_psn.value())
                                      .with("send_psn", their_psn.value())
                                      .with("timeout", options.timeout)
                                      .with("retries", options.retries)
                                      .with("rnr_retries", options.rnr_retries)
                                      .with("rnr_timer", options.rnr_timer)
                                      .with("depth", options.depth))
                            .number("qp"));
  ours = {service_of(options.type), number_, other, our_psn, mtu};
  theirs = {service_of(options.type), other, number_, their_psn, mtu};
}

void Qp::send(std::span<const Packet> burst) {
  for (const Packet& packet : burst) send(packet);
}

void Qp::lose(const Packet& packet) {
  peer_.timeline.draw(Timeline::Kind::kLost, kTester, packet.label());
}

std::optional<Packet> Qp::next(Duration wait) { return wire_.receive(Clock::now() + wait); }

Packet Qp::expect(const Packet& wanted) {
  const Instant deadline = peer_.deadline();
  while (const auto packet = wire_.receive(deadline)) {
    if (may_precede(*packet, wanted)) continue;
    expect_same(wanted, *packet);
    return *packet;
  }
  fail_case(wanted.label(), "nothing within " + ladder::label(peer_.site.timeout()));
}

void Qp::expect(std::span<const Packet> burst) {
  for (const Packet& packet : burst) expect(packet);
}

void Qp::expect_and_lose(const Packet& wanted) {
  expect(wanted);
  peer_.timeline.mark_lost();
}

void Qp::expect_silence() {
  const Instant deadline = Clock::now() + kQuietTime;
  while (const auto packet = wire_.receive(deadline)) {
    if (!is_notice(*packet)) fail_case("no packet", packet->label());
  }
}

}  // namespace softrnic::interop
