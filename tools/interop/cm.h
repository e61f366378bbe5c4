#pragma once

#include "dataplane/wire/cm_messages.h"
#include "tools/interop/qp.h"

namespace softrnic::interop {

// The tester's end of one exchange with the peer's connection manager.
class Cm {
 public:
  explicit Cm(Peer& peer);

  // The messages of this exchange.
  wire::Req req(uint16_t port, ConstBytes private_data = {}) const;
  wire::Rep rep(ConstBytes private_data = {}) const;
  wire::Rej rej(ConstBytes private_data) const;
  wire::Rtu rtu() const { return {id_, their_id_}; }
  wire::Dreq dreq() const { return {id_, their_id_, wire::Be24(their_qp.value())}; }
  wire::Drep drep() const { return {id_, their_id_}; }
  wire::SidrReq sidr_req(uint16_t port, ConstBytes private_data = {}) const;
  wire::SidrRep sidr_rep(const wire::SidrReq& request, ConstBytes private_data) const;

  void send(const wire::CmMessage& message);
  void lose(const wire::CmMessage& message);
  // Passes over MRAs, and over repeats of what has come before.
  template <typename Wanted>
  Wanted expect(Duration longer = {}) {
    return std::get<Wanted>(expect_like(Wanted{}, longer));
  }

  // The whole handshake, with the peer listening, and with the peer connecting.
  void connect();
  void accept();
  // Up to the peer's REP.
  wire::Req request();
  // A SEND from the tester, which the peer must take.
  void expect_data_flows();

  const uint16_t port;  // The tester's.
  const wire::Qpn qp;
  wire::Qpn their_qp;

 private:
  bool is_ours(const wire::Packet& packet) const;
  wire::CmMessage expect_like(const wire::CmMessage& kind, Duration longer);
  void learn(const wire::Mad& mad);
  void put_ip_header(std::span<uint8_t> field, ConstBytes private_data) const;

  Peer& peer_;
  RoceWire wire_;
  wire::Be32 id_;
  wire::Be32 their_id_;
  wire::Psn their_first_psn_;  // That they expect.
  uint64_t transaction_;
  uint32_t seen_ = 0;  // A bit for each kind of message.
};

// For a field of private data.
void expect_private_data(ConstBytes expected, std::span<const uint8_t> field);

}  // namespace softrnic::interop
