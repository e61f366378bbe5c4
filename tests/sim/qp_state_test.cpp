// The QP state machine (IBTA vol. 1, 10.3), and what each state does to requests and packets.

#include <gmock/gmock.h>

#include "tests/sim/testbed.h"

namespace softrnic::sim {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct Step {
  ibv_qp_state from;
  ibv_qp_state to;
  int required = 0;
  int optional = 0;
};

// The tables of ibv_modify_qp(3) and IBTA vol. 1, 11.2.5.2, less the alternate path.
std::vector<Step> steps_of(ibv_qp_type type) {
  const int place = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  const int peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  const int requester =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  const auto pick = [type](int rc, int uc, int ud) {
    return std::map<int, int>{{IBV_QPT_RC, rc}, {IBV_QPT_UC, uc}, {IBV_QPT_UD, ud}}[type];
  };
  const int rights = pick(IBV_QP_ACCESS_FLAGS, IBV_QP_ACCESS_FLAGS, IBV_QP_QKEY);
  const int sending = IBV_QP_CUR_STATE | rights |
                      pick(IBV_QP_PATH_MIG_STATE | IBV_QP_MIN_RNR_TIMER, IBV_QP_PATH_MIG_STATE, 0);
  return {
      {IBV_QPS_RESET, IBV_QPS_INIT, place | rights},
      {IBV_QPS_INIT, IBV_QPS_INIT, 0, place | rights},
      {IBV_QPS_INIT, IBV_QPS_RTR, pick(peer | responder, peer, 0), IBV_QP_PKEY_INDEX | rights},
      {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | pick(requester, 0, 0), sending},
      {IBV_QPS_RTS, IBV_QPS_RTS, 0, sending},
      {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
      {IBV_QPS_SQD, IBV_QPS_SQD, 0,
       place | sending | pick(IBV_QP_AV | requester | responder, IBV_QP_AV, 0)},
      {IBV_QPS_SQD, IBV_QPS_RTS, 0, sending},
  };
}

// Returns the errno value. A modification that fails must leave the state as it was.
int try_step(Qp& qp, ibv_qp_state from, ibv_qp_state to, int mask) {
  qp.move_to(IBV_QPS_RESET);
  qp.connect(qp, {}, std::min(from, IBV_QPS_RTS));
  if (from > IBV_QPS_RTS) qp.move_to(from);
  const ibv_qp_attr change{
      .qp_state = to, .cur_qp_state = from, .path_mtu = IBV_MTU_1024, .port_num = 1};
  const int error = qp.modify(change, mask | IBV_QP_STATE, qp.host().route_to({}));
  EXPECT_EQ(qp.state(), error == 0 ? to : from);
  return error;
}

TEST(Transition, NeedsItsRequiredAttributesAndTakesOnlyItsOptionalOnes) {
  Testbed net;
  Host& host = net.add_host();
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    Qp& qp = host.create_qp({.type = type});
    for (const Step& step : steps_of(type)) {
      EXPECT_EQ(try_step(qp, step.from, step.to, step.required | step.optional), 0);
      for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_RATE_LIMIT; bit <<= 1) {
        const bool is_absent = bit == IBV_QP_ALT_PATH || bit == IBV_QP_RATE_LIMIT;
        const int refusal = is_absent ? EOPNOTSUPP : EINVAL;
        EXPECT_EQ(try_step(qp, step.from, step.to, step.required ^ bit),
                  (step.optional & bit) != 0 ? 0 : refusal)
            << "type " << type << ", " << step.from << " to " << step.to << ", attribute " << bit;
      }
    }
  }
}

TEST(Transition, OthersAreRefusedExceptToResetAndError) {
  Testbed net;
  Qp& qp = net.add_host().create_qp({.type = IBV_QPT_UD});
  std::set<std::pair<int, int>> listed;
  for (const Step& step : steps_of(IBV_QPT_UD)) listed.emplace(step.from, step.to);
  for (const ibv_qp_state from :
       {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR}) {
    for (int to = IBV_QPS_RESET; to <= IBV_QPS_UNKNOWN; ++to) {
      if (listed.contains({from, to})) continue;
      const bool is_allowed = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
      EXPECT_EQ(try_step(qp, from, static_cast<ibv_qp_state>(to), 0), is_allowed ? 0 : EINVAL)
          << from << " to " << to;
    }
  }
}

TEST(Transition, ChecksValuesAndMasksPsns) {
  Testbed net;
  Qp& qp = net.add_host().create_qp();
  qp.connect(qp, {}, IBV_QPS_INIT);
  const int mask = IBV_QP_STATE | steps_of(IBV_QPT_RC)[2].required;
  const queue::Route route{.mtu = IBV_MTU_1024};
  const ibv_qp_attr good{.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .rq_psn = 0x1234'5678};
  std::vector<ibv_qp_attr> bad(4, good);
  bad[0].path_mtu = IBV_MTU_2048;
  bad[1].min_rnr_timer = 32;
  bad[2].max_dest_rd_atomic = 255;
  bad[3].dest_qp_num = 1 << 24;

  for (const ibv_qp_attr& change : bad) EXPECT_EQ(qp.modify(change, mask, route), EINVAL);
  EXPECT_EQ(qp.modify(good, mask, route), 0);
  EXPECT_EQ(qp.real().query().rq_psn, 0x34'5678U);
}

TEST(Posting, ReceivesNeedInitAndSendsNeedRts) {
  Testbed net;
  Host& host = net.add_host();
  for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    Qp& qp = host.create_qp();
    qp.connect(qp, {}, state);
    EXPECT_EQ(qp.try_post_receive(0, {}), state == IBV_QPS_RESET ? EINVAL : 0);
    EXPECT_EQ(qp.try_post({}), state == IBV_QPS_RTS ? 0 : EINVAL);
  }
}

TEST(Rtr, ServesThePeerAndReportsItsFirstPacketOnce) {
  Testbed net;
  Qp& client = net.add_host().create_qp();
  Qp& server = net.add_host().create_qp();
  client.connect(server);
  server.connect(client, {}, IBV_QPS_RTR);
  client.post({0, IBV_WR_RDMA_WRITE});
  client.post({1, IBV_WR_RDMA_READ});
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(client.completions(), all_succeeded(2));
  EXPECT_THAT(server.events, ElementsAre(IBV_EVENT_COMM_EST));
  EXPECT_EQ(server.host().first_packets(), std::vector{server.real().number().value()});
}

TEST(Init, DropsPackets) {
  Testbed net;
  Qp& client = net.add_host().create_qp();
  Qp& server = net.add_host().create_qp();
  client.connect(server);
  server.connect(client, {}, IBV_QPS_INIT);
  server.post_receive(0, {});
  client.post({0, IBV_WR_SEND});
  net.run_for(1ms);

  EXPECT_THAT(server.completions(), IsEmpty());
  EXPECT_EQ(server.count(Counter::kDroppedNoQp), 1U);
}

TEST(ErrorState, FlushesWhatWasPostedBeforeAndAfterInOrderAndWakesAnArmedCq) {
  Testbed net;
  Qp& qp = net.connect_rc().client;
  for (uint64_t id = 0; id < 8; ++id) qp.post_receive(id, {});
  qp.cq().queue.arm(true);
  qp.move_to(IBV_QPS_ERR);
  qp.post({.id = 8, .flags = 0});
  qp.post_receive(9, {});
  ASSERT_TRUE(net.run_until_idle());

  std::vector<Outcome> expected(10);
  for (uint64_t id = 0; id < 10; ++id) expected[id] = flushed(id);
  EXPECT_EQ(qp.completions(), expected);
  EXPECT_EQ(qp.cq().notifications, 1U);
  EXPECT_THAT(qp.events, IsEmpty());
  EXPECT_TRUE(net.history().empty());
}

TEST(ErrorState, FlushesAMessageInProgressOnBothSides) {
  Testbed net({.room = 2});
  auto [client, server] = net.connect_rc();
  server.post_receive(0, server.zeroed_buffer(50'000));
  server.post_receive(1, {});
  client.post_send(0, client.random_buffer(50'000));
  net.run_for(20us);
  client.move_to(IBV_QPS_ERR);
  server.host().engine().fail_all(net.now());
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_THAT(client.completions(), ElementsAre(flushed(0)));
  EXPECT_THAT(server.completions(), ElementsAre(flushed(0), flushed(1)));
}

TEST(ErrorState, IsEnteredOnlyAfterAnAckThatHasArrivedIsRead) {
  Testbed net;
  Qp& client = net.connect_rc().client;
  client.post({0, IBV_WR_RDMA_WRITE});
  net.run_for(1us);
  client.host().port().set_paused(true);
  net.run_for(100us);
  client.move_to(IBV_QPS_ERR);

  EXPECT_EQ(client.completions(), all_succeeded(1));
}

TEST(Reset, ForgetsRequestsAndTheirCompletionsAndAllowsANewConnection) {
  Testbed net;
  auto [client, server] = net.connect_rc();
  client.post({10, IBV_WR_RDMA_WRITE});
  client.post({11, IBV_WR_SEND});
  client.post_receive(12, {});
  net.run_for(100us);
  client.move_to(IBV_QPS_RESET);
  server.move_to(IBV_QPS_RESET);

  Testbed::connect(client, server, {.first_psn = Psn(77)});
  client.post_receive(0, {});
  server.post({0, IBV_WR_SEND});
  client.post({1, IBV_WR_RDMA_READ});
  ASSERT_TRUE(net.run_until_idle());
  EXPECT_EQ(client.completions(), all_succeeded(2));
}

TEST(Destruction, InMidTransferLeavesThePeerToTimeOutAndOthersAlone) {
  Testbed net({.room = 4});
  auto [client, server] = net.connect_rc();
  const Pair other = Testbed::connect(client.host().create_qp(), server.host().create_qp());
  for (Qp* qp : {&client, &other.client}) {
    qp->post_read(0, client.zeroed_buffer(100'000), server.zeroed_buffer(100'000));
  }
  server.post({0, IBV_WR_SEND});
  net.run_for(30us);
  server.post({1, IBV_WR_SEND});
  server.destroy();
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_THAT(client.completions(), ElementsAre(failed(0, IBV_WC_RETRY_EXC_ERR)));
  EXPECT_EQ(other.client.completions(), all_succeeded(1));
}

TEST(Sqd, FinishesWhatHasBegunAndHoldsTheRestUntilRts) {
  Testbed net({.room = 4});
  auto [client, server] = net.connect_rc();
  client.post_write(0, client.random_buffer(50'000), server.zeroed_buffer(50'000));
  client.post({1, IBV_WR_RDMA_WRITE});
  net.run_for(10us);
  net.drop(1, [](const Packet&) { return true; });
  ASSERT_EQ(client.modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                          IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY),
            0);
  EXPECT_EQ(client.real().query().sq_draining, 1);
  EXPECT_NE(client.modify({.timeout = 10}, IBV_QP_TIMEOUT), 0);
  client.post({2, IBV_WR_RDMA_WRITE});
  server.post({0, IBV_WR_RDMA_WRITE});

  ASSERT_TRUE(net.run_until([&qp = client] { return !qp.events.empty(); }));
  EXPECT_THAT(client.completions(), ElementsAre(succeeded(0)));
  ASSERT_TRUE(net.run_until_idle());
  EXPECT_THAT(client.events, ElementsAre(IBV_EVENT_SQ_DRAINED));
  EXPECT_THAT(client.completions(), IsEmpty());
  EXPECT_EQ(server.completions(), all_succeeded(1));
  EXPECT_EQ(client.real().query().sq_draining, 0);

  client.move_to(IBV_QPS_RTS);
  ASSERT_TRUE(net.run_until_idle());
  EXPECT_THAT(client.completions(), ElementsAre(succeeded(1), succeeded(2)));
}

TEST(Sqd, AllowsADeeperReadQueueAndKeepsTheResultsOfAtomics) {
  Testbed net;
  auto [client, server] = net.connect_rc({.read_depth = 8, .responder_depth = 2});
  const Buffer& counter = server.zeroed_buffer(8);
  const Buffer& old = client.zeroed_buffer(8);
  for (uint64_t id = 0; id < 3; ++id) {
    client.post_fetch_add(id, old, counter, 1);
    ASSERT_TRUE(net.run_until_idle());
  }
  server.move_to(IBV_QPS_SQD);
  ASSERT_EQ(server.modify({.max_dest_rd_atomic = 8}, IBV_QP_MAX_DEST_RD_ATOMIC), 0);
  server.inject(client.sent().at(2));
  ASSERT_TRUE(net.run_until_idle());
  for (uint64_t id = 3; id < 11; ++id) client.post_fetch_add(id, old, counter, 1);
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(server.sent().at(3).original.value(), 2U);
  EXPECT_EQ(client.completions(), all_succeeded(11));
  EXPECT_EQ(counter.word(), 11U);
  EXPECT_THAT(server.events, IsEmpty());
}

TEST(Sqe, FlushesSendsButGoesOnReceivingUntilRts) {
  Testbed net;
  auto [client, server] = net.connect_uc();
  client.post_receive(10, {});
  server.post_receive(0, {});
  client.post_send(0, {.addr = 8, .length = 8, .lkey = 0xbad});
  client.post({1, IBV_WR_SEND});
  server.post({.flags = 0});
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(client.state(), IBV_QPS_SQE);
  EXPECT_THAT(client.completions(),
              ElementsAre(failed(0, IBV_WC_LOC_PROT_ERR), flushed(1), succeeded(10)));
  client.post({2, IBV_WR_SEND});
  client.move_to(IBV_QPS_RTS);
  client.post({3, IBV_WR_SEND});
  ASSERT_TRUE(net.run_until_idle());
  EXPECT_THAT(client.completions(), ElementsAre(flushed(2), succeeded(3)));
  EXPECT_EQ(server.completions(), all_succeeded(1));
}

}  // namespace
}  // namespace softrnic::sim
