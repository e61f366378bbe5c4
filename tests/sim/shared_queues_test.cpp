// What queue pairs share: completion queues, receive queues and XRC domains.

#include <gmock/gmock.h>

#include "tests/sim/testbed.h"

namespace softrnic::sim {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Notification, ComesOnceForEachArmingAndOnlyForNewEntries) {
  Testbed net;
  Qp& client = net.connect_rc().client;
  const auto notifications_after_two_writes = [&] {
    client.post({0, IBV_WR_RDMA_WRITE});
    net.run_for(1ms);
    client.post({1, IBV_WR_RDMA_WRITE});
    net.run_for(1ms);
    return std::exchange(client.cq().notifications, 0);
  };

  EXPECT_EQ(notifications_after_two_writes(), 0U);
  client.cq().queue.arm(false);
  net.run_for(1ms);
  EXPECT_EQ(client.cq().notifications, 0U);
  EXPECT_EQ(notifications_after_two_writes(), 1U);
  EXPECT_EQ(notifications_after_two_writes(), 0U);
}

TEST(Notification, ForSolicitedEventsWaitsForTheSendersFlag) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    Testbed net;
    auto [client, server] = net.connect_rc();
    const Buffer& message = client.random_buffer(3000);
    const Buffer& target = server.zeroed_buffer(3000);
    client.cq().queue.arm(true);
    server.cq().queue.arm(true);
    for (const bool solicits : {false, true}) {
      server.post_receive(0, target);
      client.post({0,
                   opcode,
                   {message},
                   target,
                   IBV_SEND_SIGNALED | (solicits ? unsigned{IBV_SEND_SOLICITED} : 0U)});
      ASSERT_TRUE(net.run_until_idle());
      EXPECT_EQ(server.cq().notifications, solicits ? 1U : 0U);
    }
    EXPECT_EQ(client.cq().notifications, 0U);
    EXPECT_FALSE(client.sent().at(4).bth.is_solicited());
  }
}

// Even when another QP, in the same pass, raises an event that makes its completions visible.
TEST(Completion, OfAReceiveIsHiddenUntilItsAckHasLeft) {
  Testbed net;
  const Pair pair = net.connect_rc();
  Host& host = pair.server.host();
  const Pair doomed = Testbed::connect(pair.client.host().create_qp(),
                                       host.create_qp({.srq = &host.create_srq(4).queue}));
  size_t seen_early = 0;
  net.set_hook([&](const Transmission&) {
    seen_early += pair.server.completions().size();
    return Action::kPass;
  });
  pair.server.post_receive(0, {});
  pair.client.post({0, IBV_WR_SEND});
  doomed.client.post_write(0, doomed.client.zeroed_buffer(8), {.lkey = 0xbad});
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_THAT(doomed.server.events,
              ElementsAre(IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_LAST_WQE_REACHED));
  EXPECT_EQ(seen_early, 0U);
  EXPECT_EQ(pair.server.completions(), all_succeeded(1));
}

TEST(Overrun, IsFatalToTheCqAndToEachQpThatUsesIt) {
  Testbed net;
  Host& host = net.add_host();
  Cq& cq = host.create_cq(3);
  Qp& first = host.create_qp({.send_cq = &cq.queue});
  Qp& second = host.create_qp({.send_cq = &cq.queue});
  for (Qp* qp : {&first, &second}) qp->connect(*qp);
  for (uint64_t id = 0; id < 5; ++id) first.post({id, IBV_WR_RDMA_WRITE});
  ASSERT_TRUE(net.run_until_idle());
  second.post({5, IBV_WR_RDMA_WRITE});
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(cq.completions(), all_succeeded(3));
  EXPECT_THAT(cq.events, ElementsAre(IBV_EVENT_CQ_ERR));
  for (const Qp* qp : {&first, &second}) {
    EXPECT_THAT(qp->events, ElementsAre(IBV_EVENT_QP_FATAL));
    EXPECT_EQ(qp->state(), IBV_QPS_ERR);
  }
}

TEST(Overrun, OfAReceiveIsNotAcknowledgedAsASuccess) {
  Testbed net;
  Qp& client = net.add_host().create_qp();
  Host& host = net.add_host();
  Cq& cq = host.create_cq(1);
  Qp& server = Testbed::connect(client, host.create_qp({.receive_cq = &cq.queue})).server;
  for (uint64_t id = 0; id < 2; ++id) {
    server.post_receive(id, {});
    client.post({id, IBV_WR_SEND});
  }
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(cq.completions(), all_succeeded(1));
  EXPECT_THAT(server.events, ElementsAre(IBV_EVENT_QP_FATAL));
  EXPECT_THAT(client.completions(), ElementsAre(succeeded(0), failed(1, IBV_WC_REM_OP_ERR)));
}

TEST(Overrun, CanBeIgnoredOrPreventedByResizing) {
  for (const bool ignores : {true, false}) {
    Testbed net;
    Host& host = net.add_host();
    Cq& cq = host.create_cq(3, ignores);
    Qp& qp = host.create_qp({.send_cq = &cq.queue});
    qp.connect(qp);
    for (uint64_t id = 0; id < 20; ++id) {
      if (id == 3 && !ignores) cq.queue.resize(20);
      qp.post({id, IBV_WR_RDMA_WRITE});
      ASSERT_TRUE(net.run_until_idle());
    }
    EXPECT_EQ(cq.completions(), all_succeeded(ignores ? 3 : 20));
    EXPECT_THAT(cq.events, IsEmpty());
    EXPECT_EQ(qp.state(), IBV_QPS_RTS);
  }
}

// Two connections whose servers share a receive queue.
struct SharedReceiver {
  explicit SharedReceiver(Testbed& net, memory::Domain domain = kDomain)
      : clients(net.add_host()), host(net.add_host()), srq(host.create_srq(8, domain)) {}
  Pair connect() {
    return Testbed::connect(clients.create_qp(), host.create_qp({.srq = &srq.queue}));
  }

  Host& clients;
  Host& host;
  Srq& srq;
  Pair first = connect();
  Pair second = connect();
};

TEST(Srq, GivesInterleavedMessagesABufferEachUnderItsOwnDomain) {
  Testbed net({.room = 4});
  SharedReceiver shared(net, kOtherDomain);
  std::vector<const Buffer*> messages;
  std::vector<const Buffer*> targets;
  for (const Pair& pair : {shared.first, shared.second}) {
    messages.push_back(&pair.client.random_buffer(50'000));
    targets.push_back(&shared.host.create_buffer(Data(50'000), kFullAccess, kOtherDomain));
    shared.srq.post_receive(targets.size() - 1, *targets.back());
    pair.client.post_send(0, *messages.back());
  }
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(targets.at(shared.first.server.poll().at(0).wr_id)->bytes, messages[0]->bytes);
  EXPECT_EQ(targets.at(shared.second.server.poll().at(0).wr_id)->bytes, messages[1]->bytes);
  EXPECT_EQ(shared.first.server.try_post_receive(0, {}), EINVAL);
}

TEST(Srq, ReportsOnceThatItHasFallenBelowItsLimit) {
  Testbed net;
  SharedReceiver shared(net);
  for (uint64_t id = 0; id < 5; ++id) shared.srq.post_receive(id, {});
  shared.srq.queue.set_limit(3);
  for (size_t left = 5; left-- > 0;) {
    shared.first.client.post({0, IBV_WR_SEND});
    ASSERT_TRUE(net.run_until_idle());
    EXPECT_EQ(shared.srq.events.size(), left < 3 ? 1U : 0U);
  }
  EXPECT_THAT(shared.srq.events, ElementsAre(IBV_EVENT_SRQ_LIMIT_REACHED));
  EXPECT_EQ(shared.srq.queue.limit(), 0U);
}

TEST(Srq, AQpInErrorFlushesOnlyTheReceiveItHeldAndReportsItsLastWqeOnce) {
  Testbed net({.room = 2});
  SharedReceiver shared(net);
  Qp& failing = shared.first.server;
  for (uint64_t id = 0; id < 2; ++id) shared.srq.post_receive(id, failing.zeroed_buffer(50'000));
  shared.first.client.post_send(0, shared.first.client.random_buffer(50'000));
  net.run_for(20us);
  failing.move_to(IBV_QPS_ERR);
  EXPECT_THAT(failing.completions(), ElementsAre(flushed(0)));
  failing.move_to(IBV_QPS_ERR);
  shared.second.client.post({0, IBV_WR_SEND});
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_THAT(failing.events, ElementsAre(IBV_EVENT_QP_LAST_WQE_REACHED));
  EXPECT_THAT(shared.second.server.completions(), ElementsAre(succeeded(1)));
}

TEST(Srq, KeepsItsRequestsWhenResizedAndMakesSendersWaitWhenEmpty) {
  Testbed net;
  SharedReceiver shared(net);
  for (uint64_t id = 0; id < 8; ++id) shared.srq.post_receive(id, {});
  EXPECT_EQ(error_of([&] { shared.srq.post_receive(8, {}); }), ENOMEM);
  EXPECT_EQ(error_of([&] { shared.srq.queue.resize(7); }), EINVAL);
  shared.srq.queue.resize(20);
  for (uint64_t id = 8; id < 20; ++id) shared.srq.post_receive(id, {});
  for (uint64_t id = 0; id < 21; ++id) shared.first.client.post({id, IBV_WR_SEND});
  net.run_for(5ms);
  shared.srq.post_receive(20, {});
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(shared.first.server.completions(), all_succeeded(21));
  EXPECT_GT(shared.first.server.count(Counter::kRnrNaksSent), 0U);
}

// One connection, and two SRQs that its sender can name: 1 and 2, each in the domain of its number.
struct XrcReceiver {
  explicit XrcReceiver(Testbed& net)
      : sender(net.add_host().create_qp({.type = IBV_QPT_XRC_SEND})),
        host(net.add_host()),
        receiver(host.create_qp({.type = IBV_QPT_XRC_RECV, .xrc_domain = &domain})) {
    for (const uint32_t number : {1, 2}) {
      cqs[number] = &host.create_cq(8);
      srqs[number] = &host.create_srq(8, memory::Domain{number}, cqs[number]);
      domain[number] = &srqs[number]->queue;
    }
    Testbed::connect(sender, receiver);
  }

  queue::XrcDomain domain;
  std::map<uint32_t, Cq*> cqs;
  std::map<uint32_t, Srq*> srqs;
  Qp& sender;
  Host& host;
  Qp& receiver;
};

TEST(Xrc, ASendGoesToTheSrqThatItNamesAndCompletesOnThatSrqsCq) {
  Testbed net({.seed = 3, .loss = 0.1});
  XrcReceiver xrc(net);
  const Buffer& message = xrc.sender.random_buffer(20'000);
  for (const uint32_t number : {2, 1}) {
    const Buffer& target =
        xrc.host.create_buffer(Data(20'000), kFullAccess, memory::Domain{number});
    xrc.srqs[number]->post_receive(number, target);
    xrc.sender.post({.local = {message}, .xrc_srq = number});
    ASSERT_TRUE(net.run_until_idle());

    EXPECT_EQ(xrc.sender.completions(), all_succeeded(1));
    EXPECT_THAT(xrc.cqs[number]->completions(), ElementsAre(succeeded(number)));
    EXPECT_EQ(target.bytes, message.bytes);
  }
  EXPECT_EQ(xrc.sender.sent().at(0).bth.opcode.code(), 0xa0);
}

TEST(Xrc, KeysAreCheckedAgainstTheDomainOfTheNamedSrq) {
  for (const ibv_wr_opcode opcode :
       {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    Testbed net;
    XrcReceiver xrc(net);
    const Buffer& local = xrc.sender.random_buffer(8);
    const Buffer& remote = xrc.host.create_buffer(Data(8), kFullAccess, memory::Domain{2});
    for (const uint32_t number : {2, 1}) {
      xrc.sender.post(
          {.id = number, .opcode = opcode, .local = {local}, .remote = remote, .xrc_srq = number});
    }
    ASSERT_TRUE(net.run_until_idle());
    EXPECT_THAT(xrc.sender.completions(),
                ElementsAre(succeeded(2), failed(1, IBV_WC_REM_ACCESS_ERR)));
  }
}

TEST(Xrc, AnUnknownSrqFailsEveryKindOfRequest) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    Testbed net;
    XrcReceiver xrc(net);
    xrc.sender.post({.opcode = opcode, .xrc_srq = 3});
    ASSERT_TRUE(net.run_until_idle());

    EXPECT_THAT(xrc.sender.completions(), ElementsAre(failed(0, IBV_WC_REM_ACCESS_ERR)));
    EXPECT_EQ(xrc.receiver.state(), IBV_QPS_ERR);
  }
}

TEST(Xrc, EachHalfWorksInOneDirectionOnly) {
  Testbed net;
  const XrcReceiver xrc(net);
  EXPECT_EQ(xrc.receiver.try_post({}), EINVAL);
  EXPECT_EQ(xrc.receiver.try_post_receive(0, {}), EINVAL);
  EXPECT_EQ(xrc.sender.try_post_receive(0, {}), EINVAL);
}

}  // namespace
}  // namespace softrnic::sim
