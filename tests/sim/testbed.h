#pragma once

// Verbs on the simulated network: hosts that run the real RoCE engine, and short ways to use them.
// A failed post throws, so that a test checks only the results that its story is about.

#include <iosfwd>
#include <memory>

#include "dataplane/roce/engine.h"
#include "tests/sim/network.h"

namespace softrnic::sim {

using link::Counter;
using wire::Operation;
using wire::Packet;
using wire::Position;
using wire::Psn;

inline constexpr queue::Domain kDomain{1};
inline constexpr queue::Domain kOtherDomain{2};
inline constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned kFullAccess = kRemoteAccess | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
inline constexpr uint32_t kQkey = 0x1111'2222;

// The part of a completion that most stories are about.
struct Outcome {
  uint64_t id = 0;
  ibv_wc_status status = IBV_WC_SUCCESS;
  bool operator==(const Outcome&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Outcome& outcome);
constexpr Outcome succeeded(uint64_t id) { return {id, IBV_WC_SUCCESS}; }
constexpr Outcome flushed(uint64_t id) { return {id, IBV_WC_WR_FLUSH_ERR}; }
constexpr Outcome failed(uint64_t id, ibv_wc_status status) { return {id, status}; }
std::vector<Outcome> all_succeeded(uint64_t count);  // With ids from 0.

// The errno value that an action throws, or 0.
int error_of(const std::function<void()>& action);

// What the engine has reported about a CQ, QP or SRQ.
struct Watched {
  std::vector<ibv_event_type> events;
  unsigned notifications = 0;
};

// Registered memory. It converts to the SGE that covers it, which also serves as a remote range.
struct Buffer {
  Data bytes;
  queue::Region* region = nullptr;

  ibv_sge slice(size_t offset, size_t length) const;
  operator ibv_sge() const { return slice(0, bytes.size()); }
  Data copy(size_t offset, size_t length) const;
  uint64_t word(size_t offset = 0) const { return load<uint64_t>(&bytes[offset]); }
  bool is_zero() const;
};

struct Cq : Watched {
  Cq(uint32_t depth, bool ignores_overrun);
  std::vector<ibv_wc> poll();
  std::vector<Outcome> completions();

  queue::CompletionQueue queue;
};

struct Srq : Watched {
  explicit Srq(queue::ReceiveQueue::Config config);
  void post_receive(uint64_t id, ibv_sge buffer);

  queue::ReceiveQueue queue;
};

struct Request {
  uint64_t id = 0;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> local;
  ibv_sge remote{};
  unsigned flags = IBV_SEND_SIGNALED;
  uint32_t immediate_or_key = 0;
  uint64_t compare_or_add = 0;
  uint64_t swap = 0;
  uint32_t xrc_srq = 0;
};

// The attributes of both ends of a connection.
struct Connection {
  Psn first_psn{0x1000};
  ibv_mtu mtu = IBV_MTU_1024;
  uint8_t timeout = 14;
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;
  uint8_t rnr_timer = 12;
  uint8_t read_depth = 4;
  uint8_t responder_depth = 4;
  unsigned access = kRemoteAccess;
};

class Host;

class Qp : public Watched {
 public:
  Qp(Host& host, queue::QpConfig config);

  Host& host() const { return host_; }
  roce::QueuePair& real() const { return *real_; }
  ibv_qp_state state() const { return real_->state(); }
  uint64_t count(Counter counter) const;  // For the whole host.

  // Returns 0 or an errno value.
  int modify(const ibv_qp_attr& change, int mask, const queue::Route& route = {});
  void move_to(ibv_qp_state state);
  // From RESET as far as `goal`. A UD QP is its own peer.
  void connect(const Qp& peer, const Connection& connection = {}, ibv_qp_state goal = IBV_QPS_RTS);
  void destroy();

  int try_post(Request request);
  void post(Request request);
  void post_send(uint64_t id, ibv_sge message);
  void post_write(uint64_t id, ibv_sge local, ibv_sge remote);
  void post_read(uint64_t id, ibv_sge local, ibv_sge remote);
  void post_fetch_add(uint64_t id, ibv_sge local, ibv_sge remote, uint64_t addend);
  // Returns the key that the window will have.
  uint32_t post_bind(uint64_t id, const queue::Region& window, ibv_sge range, unsigned access);
  void post_datagram(Request request, const wire::Gid& address, wire::Qpn qp,
                     uint32_t qkey = kQkey);
  void post_datagram(uint64_t id, ibv_sge message, const Qp& to, uint32_t qkey = kQkey);
  int try_post_receive(uint64_t id, std::vector<ibv_sge> sges);
  void post_receive(uint64_t id, ibv_sge buffer);

  // The CQ of each queue for which the configuration named none.
  Cq& cq() { return cq_; }
  std::vector<ibv_wc> poll() { return cq_.poll(); }
  std::vector<Outcome> completions() { return cq_.completions(); }

  Buffer& zeroed_buffer(size_t size, unsigned access = kFullAccess) const;
  Buffer& random_buffer(size_t size, unsigned access = kFullAccess) const;

  // What this connected QP has sent so far.
  std::vector<Packet> sent() const;
  std::vector<Packet> sent(Operation operation) const;
  // For playing a peer that misbehaves: headers addressed to this QP, and their arrival.
  wire::Headers forge(Psn psn, Operation operation, Position position = Position::kOnly) const;
  void inject(const wire::Headers& headers, size_t payload_size = 0) const;

 private:
  int submit(ibv_send_wr& request);

  Host& host_;
  Cq cq_{4096, false};
  roce::QueuePair* real_;
};

// One verbs context, and the owner of all that is created in it.
class Host final : private Node, private queue::Observer {
 public:
  Host(Network& network, const Attachment& attachment);

  Network& network() { return network_; }
  Port& port() { return port_; }
  roce::Engine& engine() { return engine_; }
  const link::Counters& counters() const { return counters_; }
  // The QPs that have heard from their peers over a wire.
  const std::vector<uint32_t>& first_packets() const { return first_packets_; }
  queue::Route route_to(const wire::Gid& destination) const;

  // A capacity without SGEs, and a missing domain or CQ, get defaults.
  Qp& create_qp(const queue::QpConfig& config = {});
  Cq& create_cq(uint32_t depth, bool ignores_overrun = false);
  Srq& create_srq(uint32_t depth, queue::Domain domain = kDomain, Cq* xrc_cq = nullptr);
  Buffer& create_buffer(Data bytes, unsigned access = kFullAccess, queue::Domain domain = kDomain);
  queue::Region& register_memory(Bytes memory, unsigned access = kFullAccess,
                                 queue::Domain domain = kDomain);
  queue::Region& create_window(queue::Region::Kind kind, queue::Domain domain = kDomain);

 private:
  bool run(Instant now) override;
  Instant deadline() const override { return engine_.next_deadline(); }
  void on_completion_event(void* owner) noexcept override;
  void on_async_event(ibv_event_type type, void* owner) noexcept override;
  void on_first_packet(uint32_t qp_number) noexcept override;

  Network& network_;
  Port port_;
  link::Counters counters_;
  std::vector<uint32_t> first_packets_;
  std::deque<Buffer> buffers_;
  std::deque<Cq> cqs_;
  std::deque<Srq> srqs_;
  std::deque<Qp> qps_;
  roce::Engine engine_;  // Last, since its QPs use their CQs as they go.
};

struct Pair {
  Qp& client;
  Qp& server;
};

class Testbed : public Network {
 public:
  using Network::Network;

  // Without an address it is a machine of its own. Hosts that share one talk over the loopback.
  Host& add_host(const std::string& address = "");

  static Pair connect(Qp& client, Qp& server, const Connection& connection = {});
  // These make two hosts, with a QP on each.
  Pair connect_rc(const Connection& connection = {});
  Pair connect_uc(const Connection& connection = {});
  Pair connect_loopback(const Connection& connection = {});

 private:
  std::deque<Host> hosts_;
};

}  // namespace softrnic::sim
