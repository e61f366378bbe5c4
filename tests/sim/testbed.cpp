#include "tests/sim/testbed.h"

#include <algorithm>
#include <ostream>

#include "dataplane/queue/user_memory.h"

namespace softrnic::sim {
namespace {

void require(int error, std::string_view action) {
  if (error != 0) fail(error, "cannot {}: {}", action, describe_errno(error));
}

queue::ReceiveQueue::Config owned_by(Watched* owner, queue::ReceiveQueue::Config config) {
  config.owner = owner;
  return config;
}

// The result points into the request.
ibv_send_wr to_verbs(Request& request) {
  ibv_send_wr wr{};
  wr.wr_id = request.id;
  wr.opcode = request.opcode;
  wr.sg_list = request.local.data();
  wr.num_sge = static_cast<int>(request.local.size());
  wr.send_flags = request.flags;
  wr.imm_data = request.immediate_or_key;
  wr.qp_type.xrc.remote_srqn = request.xrc_srq;
  if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    wr.wr.atomic = {request.remote.addr, request.compare_or_add, request.swap, request.remote.lkey};
  } else {
    wr.wr.rdma = {request.remote.addr, request.remote.lkey};
  }
  return wr;
}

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

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  return out << "wr_id " << outcome.id << " with status " << outcome.status;
}

std::vector<Outcome> all_succeeded(uint64_t count) {
  std::vector<Outcome> outcomes(count);
  for (uint64_t id = 0; id < count; ++id) outcomes[id] = succeeded(id);
  return outcomes;
}

int error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    return error.code().value();
  }
  return 0;
}

ibv_sge Buffer::slice(size_t offset, size_t length) const {
  return {region->iova + offset, static_cast<uint32_t>(length), region->key};
}

Data Buffer::copy(size_t offset, size_t length) const {
  const ConstBytes part = ConstBytes(bytes).subspan(offset, length);
  return {part.begin(), part.end()};
}

bool Buffer::is_zero() const { return bytes == Data(bytes.size()); }

Cq::Cq(uint32_t depth, bool ignores_overrun)
    : queue({depth, static_cast<Watched*>(this), ignores_overrun}) {}

std::vector<ibv_wc> Cq::poll() {
  std::vector<ibv_wc> polled;
  queue.poll(queue.depth(), [&](const queue::Completion& entry) { polled.push_back(entry.wc); });
  return polled;
}

std::vector<Outcome> Cq::completions() {
  std::vector<Outcome> outcomes;
  for (const ibv_wc& wc : poll()) outcomes.push_back({wc.wr_id, wc.status});
  return outcomes;
}

Srq::Srq(queue::ReceiveQueue::Config config) : queue(owned_by(this, config)) {}

void Srq::post_receive(uint64_t id, ibv_sge buffer) {
  ibv_recv_wr request{id, nullptr, &buffer, 1};
  ibv_recv_wr* bad = nullptr;
  require(queue.post(&request, &bad), "post to the SRQ");
}

Qp::Qp(Host& host, queue::QpConfig config) : host_(host) {
  if (config.capacity.max_send_sge == 0) config.capacity = {1024, 1024, 4, 4, 256};
  if (config.domain == queue::Domain::kNone) config.domain = kDomain;
  if (config.send_cq == nullptr) config.send_cq = &cq_.queue;
  if (config.receive_cq == nullptr) config.receive_cq = &cq_.queue;
  config.owner = static_cast<Watched*>(this);
  real_ = &host.engine().create_qp(config);
}

uint64_t Qp::count(Counter counter) const { return host_.counters()[counter]; }

int Qp::modify(const ibv_qp_attr& change, int mask, const queue::Route& route) {
  return error_of(
      [&] { host_.engine().modify_qp(*real_, change, mask, route, host_.network().now()); });
}

void Qp::move_to(ibv_qp_state state) {
  require(modify({.qp_state = state}, IBV_QP_STATE), "change the QP's state");
}

void Qp::connect(const Qp& peer, const Connection& connection, ibv_qp_state goal) {
  ibv_qp_attr change{.path_mtu = connection.mtu,
                     .qkey = kQkey,
                     .rq_psn = connection.first_psn.value(),
                     .sq_psn = connection.first_psn.value(),
                     .dest_qp_num = peer.real_->number().value(),
                     .qp_access_flags = connection.access,
                     .max_rd_atomic = connection.read_depth,
                     .max_dest_rd_atomic = connection.responder_depth,
                     .min_rnr_timer = connection.rnr_timer,
                     .port_num = 1,
                     .timeout = connection.timeout,
                     .retry_cnt = connection.retry_count,
                     .rnr_retry = connection.rnr_retry};
  const queue::Route route = host_.route_to(peer.host_.port().address());
  for (const int mask : required_attributes(real_->config().type)) {
    if (state() == goal) break;
    change.qp_state = static_cast<ibv_qp_state>(state() + 1);
    require(modify(change, mask | IBV_QP_STATE, route), "connect the QP");
  }
}

void Qp::destroy() {
  host_.engine().destroy_qp(*std::exchange(real_, nullptr), host_.network().now());
}

int Qp::submit(ibv_send_wr& request) {
  ibv_send_wr* bad = nullptr;
  const int error = real_->post_send(&request, &bad, queue::OnError::kKeepEarlier);
  host_.engine().ring_doorbell(*real_);
  return error;
}

int Qp::try_post(Request request) {
  ibv_send_wr wr = to_verbs(request);
  return submit(wr);
}

void Qp::post(Request request) { require(try_post(std::move(request)), "post a request"); }

void Qp::post_send(uint64_t id, ibv_sge message) { post({id, IBV_WR_SEND, {message}}); }

void Qp::post_write(uint64_t id, ibv_sge local, ibv_sge remote) {
  post({id, IBV_WR_RDMA_WRITE, {local}, remote});
}

void Qp::post_read(uint64_t id, ibv_sge local, ibv_sge remote) {
  post({id, IBV_WR_RDMA_READ, {local}, remote});
}

void Qp::post_fetch_add(uint64_t id, ibv_sge local, ibv_sge remote, uint64_t addend) {
  post({.id = id,
        .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
        .local = {local},
        .remote = remote,
        .compare_or_add = addend});
}

uint32_t Qp::post_bind(uint64_t id, const queue::Region& window, ibv_sge range, unsigned access) {
  ibv_mw mw{.rkey = window.key};
  ibv_mr mr{.lkey = range.lkey, .rkey = range.lkey};
  Request request{id, IBV_WR_BIND_MW};
  ibv_send_wr wr = to_verbs(request);
  wr.bind_mw = {&mw, ibv_inc_rkey(window.key), {&mr, range.addr, range.length, access}};
  require(submit(wr), "post a bind");
  return wr.bind_mw.rkey;
}

void Qp::post_datagram(Request request, const wire::Gid& address, wire::Qpn qp, uint32_t qkey) {
  queue::AddressHandle handle{.route = host_.route_to(address)};
  ibv_send_wr wr = to_verbs(request);
  wr.wr.ud = {&handle.verbs, qp.value(), qkey};
  require(submit(wr), "post a datagram");
}

void Qp::post_datagram(uint64_t id, ibv_sge message, const Qp& to, uint32_t qkey) {
  post_datagram({id, IBV_WR_SEND, {message}}, to.host_.port().address(), to.real_->number(), qkey);
}

int Qp::try_post_receive(uint64_t id, std::vector<ibv_sge> sges) {
  ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
  ibv_recv_wr* bad = nullptr;
  const int error = real_->post_receive(&request, &bad);
  if (state() == IBV_QPS_ERR) host_.engine().ring_doorbell(*real_);
  return error;
}

void Qp::post_receive(uint64_t id, ibv_sge buffer) {
  require(try_post_receive(id, {buffer}), "post a receive");
}

Buffer& Qp::zeroed_buffer(size_t size, unsigned access) const {
  return host_.create_buffer(Data(size), access);
}

Buffer& Qp::random_buffer(size_t size, unsigned access) const {
  Data bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(host_.network().random().next());
  return host_.create_buffer(std::move(bytes), access);
}

std::vector<Packet> Qp::sent() const {
  std::vector<Packet> packets;
  for (const Transmission& transmission : host_.network().history()) {
    if (wire::peek_destination(transmission.bytes) != real_->peer()) continue;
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
  return {.bth = wire::Bth::make({real_->service(), operation, position}, real_->number(), psn)};
}

void Qp::inject(const wire::Headers& headers, size_t payload_size) const {
  Data bytes(packet_size(headers.bth.opcode, payload_size), std::byte{0xee});
  write_packet(bytes.data(), headers, payload_size);
  host_.network().inject(real_->path().reversed(), std::move(bytes));
}

Host::Host(Network& network, const Attachment& attachment)
    : network_(network),
      port_(network, *this, attachment),
      engine_(attachment.slot, port_, counters_, *this, network.random().next()) {
  queue::guard_user_memory();
}

queue::Route Host::route_to(const wire::Gid& destination) const {
  return {.path = {.source = port_.address(),
                   .destination = destination,
                   .loopback = destination == port_.address()},
          .mtu = IBV_MTU_4096};
}

Qp& Host::create_qp(const queue::QpConfig& config) { return qps_.emplace_back(*this, config); }

Cq& Host::create_cq(uint32_t depth, bool ignores_overrun) {
  return cqs_.emplace_back(depth, ignores_overrun);
}

Srq& Host::create_srq(uint32_t depth, queue::Domain domain, Cq* xrc_cq) {
  return srqs_.emplace_back(
      queue::ReceiveQueue::Config{.depth = depth,
                                  .max_sges = 2,
                                  .domain = domain,
                                  .xrc_cq = xrc_cq != nullptr ? &xrc_cq->queue : nullptr});
}

Buffer& Host::create_buffer(Data bytes, unsigned access, queue::Domain domain) {
  Buffer& buffer = buffers_.emplace_back(Buffer{std::move(bytes)});
  buffer.region = &register_memory(buffer.bytes, access, domain);
  return buffer;
}

queue::Region& Host::register_memory(Bytes memory, unsigned access, queue::Domain domain) {
  const auto address = reinterpret_cast<uintptr_t>(memory.data());
  return engine_.keys().add({.domain = domain,
                             .access = access,
                             .iova = address,
                             .length = memory.size(),
                             .memory = address});
}

queue::Region& Host::create_window(queue::Region::Kind kind, queue::Domain domain) {
  return engine_.keys().add({.kind = kind, .domain = domain});
}

bool Host::run(Instant now) { return engine_.progress(now).has_more; }

void Host::on_completion_event(void* owner) noexcept {
  ++static_cast<Watched*>(owner)->notifications;
}

void Host::on_async_event(ibv_event_type type, void* owner) noexcept {
  static_cast<Watched*>(owner)->events.push_back(type);
}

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
