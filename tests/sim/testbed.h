#pragma once

// Hosts that run the real RoCE engine on the simulated network.

#include "dataplane/roce/engine.h"
#include "tests/sim/network.h"
#include "tests/sim/verbs.h"

namespace softrnic::sim {

using link::Counter;
using wire::Operation;
using wire::Packet;
using wire::Position;
using wire::Psn;

inline constexpr uint32_t kQkey = 0x1111'2222;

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
  uint8_t traffic_class = 0;
};

class Host;

class Qp : public Queues {
 public:
  Qp(Host& host, const queue::QpConfig& config);

  Host& host() const { return host_; }
  roce::QueuePair& real() const { return static_cast<roce::QueuePair&>(Queues::real()); }
  uint64_t count(Counter counter) const;  // For the whole host.

  // From RESET as far as `goal`. A UD QP is its own peer.
  void connect(const Qp& peer, const Connection& connection = {}, ibv_qp_state goal = IBV_QPS_RTS);

  void post_datagram(Request request, const wire::Gid& address, wire::Qpn qp,
                     uint32_t qkey = kQkey);
  void post_datagram(uint64_t id, ibv_sge message, const Qp& to, uint32_t qkey = kQkey);

  // What this connected QP has sent so far.
  std::vector<Packet> sent() const;
  std::vector<Packet> sent(Operation operation) const;
  // For playing a peer that misbehaves: headers addressed to this QP, and their arrival.
  wire::Headers forge(Psn psn, Operation operation, Position position = Position::kOnly) const;
  void inject(const wire::Headers& headers, size_t payload_size = 0) const;

 private:
  Host& host_;
};

class Host final : public Context, private Node {
 public:
  Host(Network& network, const Attachment& attachment);

  Network& network() { return network_; }
  Port& port() { return port_; }
  roce::Engine& engine() override { return engine_; }
  Instant now() const override { return network_.now(); }
  Random& random() override { return network_.random(); }
  const link::Counters& counters() const { return counters_; }
  // The QPs that have heard from their peers over a wire.
  const std::vector<uint32_t>& first_packets() const { return first_packets_; }
  queue::Route route_to(const wire::Gid& destination) const;

  Qp& create_qp(const queue::QpConfig& config = {});

 private:
  bool run(Instant now) override;
  Instant deadline() const override { return engine_.next_deadline(); }
  void on_first_packet(uint32_t qp_number) noexcept override;

  Network& network_;
  Port port_;
  link::Counters counters_;
  std::vector<uint32_t> first_packets_;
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
