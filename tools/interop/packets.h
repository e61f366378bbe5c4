#pragma once

// RoCE packets as values: those that a case sends, and those that it expects.

#include "dataplane/wire/packet.h"
#include "tools/interop/peer.h"

namespace softrnic::interop {

struct Packet : wire::Headers {
  Data payload;
  uint8_t traffic_class = 0;
  bool has_bad_icrc = false;

  static Packet of(const wire::Packet& parsed);
  const wire::OpcodeInfo& info() const { return bth.opcode.info(); }
  wire::Psn psn() const { return wire::Psn(bth.psn.value()); }
  Data encode() const;
  std::string label() const;
};

using Burst = std::vector<Packet>;

// Makes the packets of one direction, with their PSNs in order.
class Sender {
 public:
  Sender() = default;
  Sender(wire::Service service, wire::Qpn source, wire::Qpn destination, wire::Psn first,
         size_t mtu)
      : service_(service), source_(source), destination_(destination), next_(first), mtu_(mtu) {}

  Burst send(ConstBytes data, std::optional<uint32_t> immediate = {});
  Burst write(Remote target, ConstBytes data, std::optional<uint32_t> immediate = {});
  Packet read(Remote source, size_t length);
  Packet fetch_add(Remote word, uint64_t addend);
  Packet compare_swap(Remote word, uint64_t compare, uint64_t swap);

  // These answer the other direction's requests.
  Packet acknowledge(const Packet& request, wire::Syndrome syndrome = wire::Syndrome::ack()) const;
  Packet nak(const Packet& request, wire::NakCode code) const {
    return acknowledge(request, wire::Syndrome::nak(code));
  }
  Burst read_response(const Packet& request, ConstBytes data) const;
  Packet atomic_response(const Packet& request, uint64_t original) const;
  Packet congestion_notice() const;

 private:
  Burst split(wire::Operation operation, wire::Psn first, ConstBytes data,
              std::optional<uint32_t> immediate) const;
  Burst request(wire::Operation operation, ConstBytes data, std::optional<uint32_t> immediate = {});

  wire::Service service_ = wire::Service::kRc;
  wire::Qpn source_;
  wire::Qpn destination_;
  wire::Psn next_;
  size_t mtu_ = 0;
};

// Fails the case if they differ in anything that the specification fixes.
void expect_same(const Packet& expected, const Packet& observed);

}  // namespace softrnic::interop
