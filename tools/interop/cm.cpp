#include "tools/interop/cm.h"

#include "tools/ladder/labels.h"

namespace softrnic::interop {
namespace {

using wire::Be24;
using wire::Be32;
using wire::Be64;

constexpr uint8_t kResponseTimeout = 16;  // 268 ms, after which the peer repeats its message.
constexpr uint8_t kDepth = 4;
constexpr Be64 kGuid{0x0273'6f66'7472'6e63};

void put(std::span<uint8_t> field, ConstBytes bytes) {
  std::ranges::copy(bytes, std::as_writable_bytes(field).begin());
}

Packet packet_of(const wire::Mad& mad) {
  const wire::MadPacket bytes = make_mad_packet(mad, {});
  return Packet::of(*wire::parse_packet(bytes));
}

// What ties a message of the peer's to an exchange: the tester's port, or the tester's id.
bool is_for(const wire::Req& req, uint16_t port, Be32 /*id*/) {
  return req.service_id == wire::service_id(RDMA_PS_TCP, port);
}
bool is_for(const wire::SidrReq& req, uint16_t port, Be32 /*id*/) {
  return req.service_id == wire::service_id(RDMA_PS_UDP, port);
}
bool is_for(const wire::SidrRep& rep, uint16_t /*port*/, Be32 id) { return rep.request_id == id; }
bool is_for(const auto& other, uint16_t /*port*/, Be32 id) { return other.remote_id == id; }

}  // namespace

void expect_private_data(ConstBytes expected, std::span<const uint8_t> field) {
  expect_equal("private data", expected, std::as_bytes(field).first(expected.size()));
}

Cm::Cm(Peer& peer)
    : port(1024 + peer.random.below(30'000)),
      qp(random_qpn(peer.random)),
      peer_(peer),
      wire_(peer, [this](const wire::Packet& packet) { return is_ours(packet); }),
      id_(peer.random.next32() | 1),
      their_id_(peer.random.next32()),
      transaction_(peer.random.next()) {}

bool Cm::is_ours(const wire::Packet& packet) const {
  const auto mad = parse_mad(packet);
  if (!mad) return packet.destination() == qp;
  return std::visit([this](const auto& message) { return is_for(message, port, id_); },
                    mad->message);
}

void Cm::put_ip_header(std::span<uint8_t> field, ConstBytes private_data) const {
  const auto header = wire::IpCmHeader::make(wire_.path().source, port, wire_.path().destination);
  put(field, bytes_of(header));
  put(field.subspan(sizeof header), private_data);
}

wire::Req Cm::req(uint16_t their_port, ConstBytes private_data) const {
  constexpr wire::Be16 kNoLid{0xffff};
  wire::Req req{.local_id = id_,
                .service_id = wire::service_id(RDMA_PS_TCP, their_port),
                .ca_guid = kGuid,
                .qpn = Be24(qp.value()),
                .responder_resources = kDepth,
                .initiator_depth = kDepth,
                .remote_timeout_service_flow = kResponseTimeout << 3,
                .starting_psn = Be24(1000),
                .local_timeout_retry = kResponseTimeout << 3 | 7,
                .mtu_rdc_rnr_retry = static_cast<uint8_t>(peer_.site.mtu() << 4 | 7),
                .cm_retries_srq_extended = 15 << 4,
                .primary = {.local_lid = kNoLid,
                            .remote_lid = kNoLid,
                            .local_gid = wire_.path().source,
                            .remote_gid = wire_.path().destination,
                            .hop_limit = 64,
                            .ack_timeout_reserved = 17 << 3}};
  put_ip_header(req.private_data, private_data);
  return req;
}

wire::Rep Cm::rep(ConstBytes private_data) const {
  wire::Rep rep{.local_id = id_,
                .remote_id = their_id_,
                .qpn = Be24(qp.value()),
                .starting_psn = Be24(1000),
                .responder_resources = kDepth,
                .initiator_depth = kDepth,
                .rnr_retry_srq = 7 << 5,
                .ca_guid = kGuid};
  put(rep.private_data, private_data);
  return rep;
}

wire::Rej Cm::rej(ConstBytes private_data) const {
  wire::Rej rej{.local_id = id_,
                .remote_id = their_id_,
                .reason = wire::Be16(static_cast<uint16_t>(wire::RejectReason::kConsumer))};
  put(rej.private_data, private_data);
  return rej;
}

wire::SidrReq Cm::sidr_req(uint16_t their_port, ConstBytes private_data) const {
  wire::SidrReq request{.request_id = id_, .service_id = wire::service_id(RDMA_PS_UDP, their_port)};
  put_ip_header(request.private_data, private_data);
  return request;
}

wire::SidrRep Cm::sidr_rep(const wire::SidrReq& request, ConstBytes private_data) const {
  wire::SidrRep reply{.request_id = request.request_id,
                      .qpn = Be24(qp.value()),
                      .service_id = request.service_id,
                      .qkey = Be32(kDatagramKey)};
  put(reply.private_data, private_data);
  return reply;
}

void Cm::send(const wire::CmMessage& message) { wire_.send(packet_of({transaction_, message})); }

void Cm::lose(const wire::CmMessage& message) {
  peer_.timeline.draw(Timeline::Kind::kLost, kTester, ladder::label(message));
}

void Cm::learn(const wire::Mad& mad) {
  seen_ |= 1U << mad.message.index();
  transaction_ = mad.transaction_id;
  const auto take = [this](const auto* message) {
    if (message == nullptr) return;
    their_id_ = message->local_id;
    their_qp = wire::Qpn(message->qpn.value());
    their_first_psn_ = wire::Psn(message->starting_psn.value());
  };
  take(std::get_if<wire::Req>(&mad.message));
  take(std::get_if<wire::Rep>(&mad.message));
}

wire::CmMessage Cm::expect_like(const wire::CmMessage& kind, Duration longer) {
  const std::string wanted(ladder::name_of(kind));
  const Instant deadline = peer_.deadline() + longer;
  while (const auto packet = wire_.receive(deadline)) {
    const auto mad = parse_mad(wire::Packet{*packet, packet->payload});
    if (!mad) continue;
    if (mad->message.index() == kind.index()) {
      learn(*mad);
      return mad->message;
    }
    const bool is_repeated = (seen_ >> mad->message.index() & 1) != 0;
    if (!is_repeated && !std::holds_alternative<wire::Mra>(mad->message))
      fail_case(wanted, packet->label());
  }
  fail_case(wanted, "nothing within " + ladder::label(peer_.site.timeout() + longer));
}

wire::Req Cm::request() {
  const wire::Req message = req(peer_.listen());
  send(message);
  peer_.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
  const uint32_t number = peer_.accept();
  expect_equal("a REP for QP", number, expect<wire::Rep>().qpn.value());
  return message;
}

void Cm::connect() {
  request();
  send(rtu());
  peer_.expect_event(RDMA_CM_EVENT_ESTABLISHED);
}

void Cm::accept() {
  peer_.resolve(port);
  peer_.connect();
  expect<wire::Req>();
  send(rep());
  peer_.expect_event(RDMA_CM_EVENT_ESTABLISHED);
  expect<wire::Rtu>();
}

void Cm::expect_data_flows() {
  const Data data = peer_.random_bytes(32);
  peer_.post_receive(data.size());
  wire_.send(
      Sender(wire::Service::kRc, qp, their_qp, their_first_psn_, data.size()).send(data).front());
  peer_.expect_received(data);
}

}  // namespace softrnic::interop
