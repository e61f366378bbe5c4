#pragma once

#include "tools/interop/roce_wire.h"

namespace softrnic::interop {

// The attributes of the peer's QP. By default it never times out, so what it repeats was asked for.
struct QpOptions {
  ibv_qp_type type = IBV_QPT_RC;
  std::optional<wire::Psn> first_psn;  // Of both directions.
  uint8_t timeout = 0;
  uint8_t retries = 7;
  uint8_t rnr_retries = 7;
  uint8_t rnr_timer = 12;
  uint8_t depth = 4;  // Of READs and atomics.
  std::optional<wire::RoceVersion> version;
};

// The tester's end of a connection that is made without the CM. It does only what a case says.
class Qp {
 public:
  explicit Qp(Peer& peer, const QpOptions& options = {});

  void send(const Packet& packet) { wire_.send(packet); }
  void send(std::span<const Packet> burst);
  // Only draws it.
  void lose(const Packet& packet);

  // These pass over what a peer is free to send: CNPs, and ACKs and requests with an earlier PSN.
  Packet expect(const Packet& wanted);
  void expect(std::span<const Packet> burst);
  void expect_and_lose(const Packet& wanted);
  Packet expect_ack(const Packet& request) { return expect(theirs.acknowledge(request)); }
  void expect_nak(const Packet& request, wire::NakCode code) { expect(theirs.nak(request, code)); }
  void expect_silence();
  // The next packet, whatever it is.
  std::optional<Packet> next(Duration wait);

  const size_t mtu;
  Sender ours;
  Sender theirs;  // Makes what the peer should send.

 private:
  Peer& peer_;
  wire::Qpn number_;
  RoceWire wire_;
};

// One that is neither special nor likely to be that of an earlier case.
wire::Qpn random_qpn(Random& random);

}  // namespace softrnic::interop
