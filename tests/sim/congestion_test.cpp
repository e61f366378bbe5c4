// How senders share a link: DCQCN, and the turns of an engine's QPs.

#include <gmock/gmock.h>

#include "dataplane/roce/pacer.h"
#include "tests/sim/testbed.h"

namespace softrnic::sim {
namespace {

constexpr Duration kPacketTime = 4us;

// A QP that always has more to write, or to read.
class Sender {
 public:
  Sender(Host& from, Host& to, bool reads = false, size_t size = 32 << 10)
      : ends_(Testbed::connect(from.create_qp(), to.create_qp(), {.mtu = IBV_MTU_256})),
        request_{0,
                 reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                 {ends_.client.zeroed_buffer(size)},
                 ends_.server.zeroed_buffer(size)} {
    for (int i = 0; i < 8; ++i) ends_.client.post(request_);
  }

  void top_up() {
    for (const Outcome& outcome : ends_.client.completions()) {
      EXPECT_EQ(outcome, succeeded(0));
      packets_ += request_.remote.length / 256.0;
      ends_.client.post(request_);
    }
  }
  double take_packets() { return std::exchange(packets_, 0); }
  const Pair& ends() const { return ends_; }

 private:
  Pair ends_;
  Request request_;
  double packets_ = 0;
};

// Returns the mean backlog before that host.
Duration run_flows(Testbed& net, std::deque<Sender>& flows, Host& host, Duration time) {
  constexpr Duration kStep = 250us;
  Duration backlog{};
  for (Duration left = time; left > 0s; left -= kStep) {
    net.run_for(kStep);
    for (Sender& flow : flows) flow.top_up();
    backlog += net.backlog_of(host.port().address());
  }
  return backlog / (time / kStep);
}

TEST(Congestion, FourSendersFillAMarkingLinkFairlyAndKeepItsQueueShort) {
  Testbed net({.packet_time = kPacketTime, .marks_above = 100});
  Host& receiver = net.add_host();
  std::deque<Sender> flows;
  for (int i = 0; i < 4; ++i) {
    flows.emplace_back(net.add_host(), receiver);
    run_flows(net, flows, receiver, 10ms);
  }
  run_flows(net, flows, receiver, 150ms);
  for (Sender& flow : flows) flow.take_packets();

  // Their windows alone would keep 2,048 packets waiting.
  EXPECT_LT(run_flows(net, flows, receiver, 100ms), 200 * kPacketTime);
  std::vector<double> shares(flows.size());
  std::ranges::transform(flows, shares.begin(),
                         [](Sender& flow) { return flow.take_packets() / (100ms / kPacketTime); });
  EXPECT_GT(shares[0] + shares[1] + shares[2] + shares[3], 0.85);
  EXPECT_LT(std::ranges::max(shares), 2 * std::ranges::min(shares));
  EXPECT_EQ(flows[0].ends().client.count(Counter::kRetransmittedPackets), 0U);
}

void expect_fall_and_recovery(bool reads) {
  Testbed net({.packet_time = kPacketTime});
  Host& server = net.add_host();
  std::deque<Sender> flows;
  Sender& flow = flows.emplace_back(net.add_host(), server, reads);
  const auto packets_after_settling = [&](unsigned marks_above) {
    net.conditions().marks_above = marks_above;
    run_flows(net, flows, server, 30ms);
    flow.take_packets();
    run_flows(net, flows, server, 20ms);
    return flow.take_packets();
  };
  const double before = packets_after_settling(UINT_MAX);
  net.conditions().marks_above = 0;
  flow.take_packets();
  run_flows(net, flows, server, 15ms);
  EXPECT_LT(flow.take_packets() / 15, 0.8 * before / 20);
  EXPECT_GT(packets_after_settling(UINT_MAX), 0.9 * before);
  const auto [client, target] = flow.ends();
  EXPECT_GT((reads ? target : client).count(Counter::kCnpsReceived), 0U);
}

TEST(Congestion, MarksSlowAWriterUntilTheyStop) { expect_fall_and_recovery(false); }
TEST(Congestion, MarksSlowTheResponsesToAReader) { expect_fall_and_recovery(true); }

TEST(Congestion, AClockThatWasReadLongAgoEarnsNoPacketsAndOwesNone) {
  roce::Pacer pacer;
  const Instant now = Instant() + 1s;
  pacer.on_notice(now);
  EXPECT_EQ(pacer.allowance(64, now - 10ms), 0U);
  EXPECT_EQ(pacer.allowance(64, now), 0U);
  EXPECT_EQ(pacer.allowance(64, now + 300us), 1U);
}

TEST(Congestion, ANoticeHasTheFormOfAnnexA17AndComesEvery50usAtMost) {
  Testbed net({.packet_time = 1us, .marks_above = 0});
  auto [client, server] = net.connect_rc();
  client.post_write(1, client.zeroed_buffer(32 << 10), server.zeroed_buffer(32 << 10));
  ASSERT_TRUE(net.run_until_idle());

  const auto notices = server.sent(Operation::kCongestionNotice);
  ASSERT_EQ(notices.size(), 1U);
  EXPECT_EQ(server.count(Counter::kEcnMarked), 31U);
  EXPECT_EQ(notices[0].bth.opcode.code(), 0x81);
  EXPECT_EQ(notices[0].bth.fecn_becn, 0x40);
  EXPECT_EQ(notices[0].psn(), Psn(0));
  EXPECT_THAT(Data(notices[0].payload.begin(), notices[0].payload.end()), Data(16));
}

TEST(Congestion, NoQpOfAThousandIsStarved) {
  Testbed net({.room = 64});
  Host& client = net.add_host("127.0.0.1");
  Host& server = net.add_host("127.0.0.1");
  std::deque<Sender> flows;
  for (int i = 0; i < 1024; ++i) flows.emplace_back(client, server, false, 1024);
  run_flows(net, flows, server, 8ms);

  std::vector<double> packets(flows.size());
  std::ranges::transform(flows, packets.begin(), &Sender::take_packets);
  EXPECT_LT(std::ranges::max(packets), 2 * std::ranges::min(packets));
}

TEST(TrafficClass, ItsEcnBitsAreTheDevicesToSet) {
  for (const uint8_t traffic_class : {104, 105, 106, 107}) {
    Testbed net;
    auto [client, server] = net.connect_rc({.traffic_class = traffic_class});
    client.post_write(0, client.zeroed_buffer(50'000), server.zeroed_buffer(50'000));
    ASSERT_TRUE(net.run_until_idle());

    EXPECT_EQ(client.completions(), all_succeeded(1));
    EXPECT_EQ(net.history().front().path.traffic_class, 104 | wire::Path::kEcnCapable);
    EXPECT_EQ(server.count(Counter::kCnpsSent), 0U);
  }
}

}  // namespace
}  // namespace softrnic::sim
