#include "tests/sim/testbed.h"

#include <algorithm>

namespace softrnic::sim {
namespace {

// The attributes that INIT, RTR and RTS require.
std::array<int, 3> required_attributes(ibv_qp_type type) {
  constexpr int kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  constexpr int kPeer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (type == IBV_QPT_UD) return {kPlace | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
  if (type == IBV_QPT_UC) return {kPlace | IBV_QP_ACCESS_FLAGS, kPeer, IBV_QP_SQ_PSN};
  return {kPlace | IBV_QP_ACCESS_FLAGS, kPeer | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
              IBV_QP_MAX_QP_RD_ATOMIC};
}

}  // namespace

Qp::Qp(Host& host, const queue::QpConfig& config) : Queues(host, config), host_(host) {}

uint64_t Qp::count(Counter counter) const { return host_.counters()[counter]; }

void Qp::connect(const Qp& peer, const Connection& connection, ibv_qp_state goal) {
  ibv_qp_attr change{.path_mtu = connection.mtu,
                     .qkey = kQkey,
                     .rq_psn = connection.first_psn.value(),
                     .sq_psn = connection.first_psn.value(),
                     .dest_qp_num = peer.real().number().value(),
                     .qp_access_flags = connection.access,
                     .max_rd_atomic = connection.read_depth,
                     .max_dest_rd_atomic = connection.responder_depth,
                     .min_rnr_timer = connection.rnr_timer,
                     .port_num = 1,
                     .timeout = connection.timeout,
                     .retry_cnt = connection.retry_count,
                     .rnr_retry = connection.rnr_retry};
  queue::Route route = host_.route_to(peer.host_.port().address());
  route.path.traffic_class = connection.traffic_class;
  for (const int mask : required_attributes(real().config().type)) {
    if (state() == goal) break;
    change.qp_state = static_cast<ibv_qp_state>(state() + 1);
    require(modify(change, mask | IBV_QP_STATE, route), "connect the QP");
  }
}

void Qp::post_datagram(Request request, const wire::Gid& address, wire::Qpn qp, uint32_t qkey) {
  queue::AddressHandle handle{.route = host_.route_to(address)};
  ibv_send_wr wr = to_verbs(request);
  wr.wr.ud = {&handle.verbs, qp.value(), qkey};
  require(submit(wr), "post a datagram");
}

void Qp::post_datagram(uint64_t id, ibv_sge message, const Qp& to, uint32_t qkey) {
  post_datagram({id, IBV_WR_SEND, {message}}, to.host_.port().address(), to.real().number(), qkey);
}

std::vector<Packet> Qp::sent() const {
  std::vector<Packet> packets;
  for (const Transmission& transmission : host_.network().history()) {
    if (wire::peek_destination(transmission.bytes) != real().peer()) continue;
    packets.push_back(transmission.packet());
  }
  return packets;
}

std::vector<Packet> Qp::sent(Operation operation) const {
  std::vector<Packet> packets = sent();
  std::erase_if(packets, [&](const Packet& one) { return one.info().operation != operation; });
  return packets;
}

wire::Headers Qp::forge(Psn psn, Operation operation, Position position) const {
  return {.bth = wire::Bth::make({real().service(), operation, position}, real().number(), psn)};
}

void Qp::inject(const wire::Headers& headers, size_t payload_size) const {
  Data bytes(packet_size(headers.bth.opcode, payload_size), std::byte{0xee});
  write_packet(bytes.data(), headers, payload_size);
  host_.network().inject(real().path().reversed(), std::move(bytes));
}

Host::Host(Network& network, const Attachment& attachment)
    : network_(network),
      port_(network, *this, attachment),
      engine_(attachment.range, port_, counters_, *this, network.random().next()) {}

queue::Route Host::route_to(const wire::Gid& destination) const {
  return {.path = {.source = port_.address(),
                   .destination = destination,
                   .loopback = destination == port_.address()},
          .mtu = IBV_MTU_4096};
}

Qp& Host::create_qp(const queue::QpConfig& config) { return qps_.emplace_back(*this, config); }

bool Host::run(Instant now) { return engine_.progress(now).has_more; }

void Host::on_first_packet(uint32_t qp_number) noexcept { first_packets_.push_back(qp_number); }

Host& Testbed::add_host(const std::string& address) {
  const auto number = static_cast<uint8_t>(hosts_.size() + 1);
  const auto gid =
      address.empty() ? wire::Gid::from_ipv4({192, 0, 2, number}) : wire::Gid::parse(address);
  if (!gid) fail(EINVAL, "{} is not an address", address);
  return hosts_.emplace_back(*this, Attachment{*gid, number});
}

Pair Testbed::connect(Qp& client, Qp& server, const Connection& connection) {
  client.connect(server, connection);
  server.connect(client, connection);
  return {client, server};
}

Pair Testbed::connect_rc(const Connection& connection) {
  Qp& client = add_host().create_qp();
  return connect(client, add_host().create_qp(), connection);
}

Pair Testbed::connect_uc(const Connection& connection) {
  Qp& client = add_host().create_qp({.type = IBV_QPT_UC});
  return connect(client, add_host().create_qp({.type = IBV_QPT_UC}), connection);
}

Pair Testbed::connect_loopback(const Connection& connection) {
  Qp& client = add_host("127.0.0.1").create_qp();
  return connect(client, add_host("127.0.0.1").create_qp(), connection);
}

}  // namespace softrnic::sim
