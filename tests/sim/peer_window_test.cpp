// What all QPs together have in flight towards one peer.

#include <gmock/gmock.h>

#include "tests/sim/testbed.h"

namespace softrnic::sim {
namespace {

constexpr size_t kSize = 32 << 10;

std::vector<Pair> start_transfers(Host& from, Host& to, size_t count, const Connection& connection,
                                  ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
  std::vector<Pair> pairs;
  while (pairs.size() < count) {
    const Pair& pair =
        pairs.emplace_back(Testbed::connect(from.create_qp(), to.create_qp(), connection));
    pair.client.post(
        {0, opcode, {pair.client.zeroed_buffer(kSize)}, pair.server.zeroed_buffer(kSize)});
  }
  return pairs;
}

void expect_all_to_succeed(Testbed& net, const std::vector<Pair>& pairs) {
  ASSERT_TRUE(net.run_until_idle());
  for (const Pair& pair : pairs) ASSERT_EQ(pair.client.completions(), all_succeeded(1));
}

TEST(PeerWindow, ManyQpsWithoutRetriesNeverOverflowASmallSocket) {
  constexpr size_t kRoom = 212'992;
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    Testbed net({.packet_time = 10us,
                 .drops_above = kRoom / link::room_for_packet(1024),
                 .receive_room = kRoom});
    Host& from = net.add_host();
    Host& to = net.add_host();
    expect_all_to_succeed(net, start_transfers(from, to, 200, {.retry_count = 0}, opcode));
  }
}

TEST(PeerWindow, BehindAShortQueueLittleIsSentTwiceAndTheLinkStaysBusy) {
  constexpr size_t kQps = 200;
  constexpr size_t kPackets = kQps * kSize / 1024;
  Testbed net({.packet_time = 10us, .drops_above = 32});
  Host& from = net.add_host();
  Host& to = net.add_host();
  const Instant start = net.now();
  expect_all_to_succeed(net, start_transfers(from, to, kQps, {}));
  const auto is_data = [&](const Transmission& sent) {
    return sent.path.destination == to.port().address();
  };
  EXPECT_LT(std::ranges::count_if(net.history(), is_data), kPackets * 3 / 2);
  EXPECT_LT(net.history().back().time - start, kPackets * 10us * 3 / 2);
}

TEST(PeerWindow, ReadsShrinkToWhatAShortQueueHolds) {
  constexpr size_t kQps = 500;
  Testbed net({.packet_time = 10us, .drops_above = 20});
  Host& from = net.add_host();
  Host& to = net.add_host();
  const Instant start = net.now();
  expect_all_to_succeed(net, start_transfers(from, to, kQps, {}, IBV_WR_RDMA_READ));
  EXPECT_LT(net.history().back().time - start, kQps * kSize / 1024 * 10us * 2);
}

TEST(PeerWindow, RoomThatCameWhileTheRequesterWasOffItsCoreCostsNoRetry) {
  Testbed net({.room = 0});
  Host& from = net.add_host("127.0.0.1");
  Host& to = net.add_host("127.0.0.1");
  const std::vector<Pair> pairs = start_transfers(from, to, 1, {.retry_count = 0});
  net.run_for(1ms);
  from.port().set_paused(true);
  net.conditions().room = 64;
  net.run_for(10s);
  from.port().set_paused(false);
  expect_all_to_succeed(net, pairs);
}

TEST(PeerWindow, AQpWhosePeerIsGoneTimesOutOnTimeBesideBusyOnesAndHoldsThemNotUp) {
  for (const char* address : {"", "127.0.0.1"}) {
    Testbed net;
    Host& from = net.add_host(address);
    Host& to = net.add_host(address);
    const Pair dead = start_transfers(from, to, 1, {.timeout = 10, .retry_count = 1}).front();
    dead.server.move_to(IBV_QPS_RESET);
    const Pair busy = start_transfers(from, to, 1, {}).front();
    const Request again{
        0, IBV_WR_RDMA_WRITE, {busy.client.zeroed_buffer(kSize)}, busy.server.zeroed_buffer(kSize)};
    unsigned transfers = 0;
    for (Duration time{}; time < 40ms && dead.client.state() != IBV_QPS_ERR; time += 20us) {
      for (size_t done = busy.client.completions().size(); done > 0; --done, ++transfers)
        busy.client.post(again);
      net.run_for(20us);
    }
    EXPECT_EQ(dead.client.state(), IBV_QPS_ERR);
    EXPECT_GT(transfers, 100U);
  }
}

}  // namespace
}  // namespace softrnic::sim
