// Several processes, several threads, and fork.

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <list>
#include <numeric>
#include <random>

#include "tests/verbs/child.h"

namespace softrnic::verbs_test {
namespace {

void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::future<void>> threads(count);
  for (int index = 0; auto& thread : threads)
    thread = std::async(std::launch::async, body, index++);
  for (auto& thread : threads) thread.get();
}

void poll_in_vain(ibv_cq* cq, Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) ASSERT_TRUE(is_empty(cq));
}

// Polls a few times, and then sleeps on the channel as the manual prescribes.
ibv_wc sleep_for_next(ibv_cq* cq, unsigned polls) {
  ibv_wc wc{};
  for (unsigned done = 1; ibv_poll_cq(cq, 1, &wc) == 0; ++done) {
    if (done < polls) continue;
    must(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    if (ibv_poll_cq(cq, 1, &wc) == 1) break;
    next_notified(cq->channel);
  }
  return wc;
}

TEST(Processes, ATargetThatMakesNoCallIsWrittenAndRead) {
  constexpr uint64_t kRounds = 20;
  Child target([](const Line& line) {
    Device device;
    const Buffer memory = device.buffer(size_t{1} << 20);
    ibv_qp* qp = device.qp();
    line.connect(qp);
    line.tell_range(memory);
    for (uint64_t round = 1; round <= kRounds; ++round) {
      poll_in_vain(qp->recv_cq, round % 2 * 2ms);  // So that the device takes it for a poller.
      line.tell();
      const std::atomic_ref last(memory.word(memory.size / 8 - 1));
      if (round % 4 < 2) wait_until([&] { return last.load() == round; }, "see the last word");
      line.hear();
    }
  });
  Device device;
  ibv_qp* qp = device.qp();
  target.connect(qp);
  const ibv_sge remote = target.hear_range();
  const Buffer out = device.random_buffer(remote.length);
  const Buffer back = device.buffer(remote.length);
  for (uint64_t round = 1; round <= kRounds; ++round) {
    out.word(out.size / 8 - 1) = round;
    target.hear();
    ASSERT_EQ(write(qp, out, remote), IBV_WC_SUCCESS);
    ASSERT_EQ(read(qp, back, remote), IBV_WC_SUCCESS);
    EXPECT_TRUE(back.text() == out.text());
    target.tell();
  }
  target.join();
}

// Each side goes to sleep at a random moment of the other's answer. Now and then it has first
// polled for so long that the device relies on it to go on.
void play_ping_pong(const Line& line, bool serves) {
  Device device;
  ibv_qp* qp = device.qp({.cq = device.cq(4, device.channel())});
  line.connect(qp, {.timeout = 0});  // No retransmission may come to the rescue.
  std::minstd_rand random(serves ? 1 : 2);
  const auto await_ball = [&](uint64_t round) {
    EXPECT_EQ(sleep_for_next(qp->recv_cq, random() % 40).wr_id, round);
  };
  for (uint64_t round = 0; round < 4000; ++round) {
    post_receive(qp, round);
    if (!serves) await_ball(round);
    if (random() % 100 == 0) poll_in_vain(qp->recv_cq, 12ms);
    post(qp, {.flags = 0});
    if (serves) await_ball(round);
  }
  line.tell();
  line.hear();
}

TEST(Processes, NoWakeUpIsLostBetweenPollingAndSleeping) {
  Child peer([](const Line& line) { play_ping_pong(line, false); });
  play_ping_pong(peer, true);
  peer.join();
}

TEST(Processes, AReceiverMayVanishAsSoonAsItSeesItsCompletion) {
  for (int round = 0; round < 10; ++round) {
    Child receiver([](const Line& line) {
      Device device;
      ibv_qp* qp = device.qp();
      line.connect(qp);
      post_receive(qp, 1);
      next(qp->recv_cq);
      ::_exit(0);
    });
    Device device;
    ibv_qp* qp = device.qp();
    receiver.connect(qp);
    EXPECT_EQ(run(qp, {}), IBV_WC_SUCCESS);
    receiver.join();
  }
}

TEST(Processes, AtomicsOfAllQpsAndOfTheCpuAreAtomicTogether) {
  constexpr uint64_t kEach = 2000;
  constexpr int kQps = 4;
  const auto add = [](const Line& line) {
    Device device;
    const Buffer olds = device.buffer(kEach * 8);
    ibv_qp* qp = device.qp({.cap = {kEach, 1, 1, 1}});
    line.connect(qp);
    const ibv_sge counter = line.hear_range();
    for (uint64_t i = 0; i < kEach; ++i) {
      post(qp, {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                .local = {olds.slice(i * 8, 8)},
                .remote = counter,
                .flags = i + 1 == kEach ? unsigned{IBV_SEND_SIGNALED} : 0U,
                .compare_or_add = 1});
    }
    expect_next(qp->send_cq, 0);
    line.tell(std::accumulate(&olds.word(0), &olds.word(kEach), uint64_t{0}));
  };
  std::list<Child> adders;
  for (int i = 0; i < kQps; ++i) adders.emplace_back(add);
  std::array<Device, 2> devices;  // Two engines serve the one word.
  const Buffer counter = devices[0].buffer(8);
  const Buffer alias{
      counter.data, 8,
      devices[1].own(ibv_reg_mr(devices[1].pd, counter.data, 8, kFullAccess), ibv_dereg_mr)};
  for (size_t i = 0; const Child& adder : adders) adder.connect(devices.at(i++ % 2).qp());
  for (size_t i = 0; const Child& adder : adders) adder.tell_range(i++ % 2 == 0 ? counter : alias);

  uint64_t own = 0;
  uint64_t sum_of_olds = 0;
  const std::atomic_ref word(counter.word());
  wait_until(
      [&] {
        const uint64_t old = word.fetch_add(1);
        sum_of_olds += old;
        return old - own++ >= kQps * kEach;
      },
      "count all additions");
  for (Child& adder : adders) {
    sum_of_olds += adder.hear();
    adder.join();
  }
  const uint64_t total = kQps * kEach + own;
  EXPECT_EQ(word.load(), total);
  EXPECT_EQ(sum_of_olds, total * (total - 1) / 2);  // Each value was seen once.
}

void expect_multicast_between_processes(const char* address, int gid_index) {
  const ibv_gid group = parse_gid(address);
  const auto listen = [&](const Line& line) {
    Device device;
    ibv_qp* qp = device.datagram_qp();
    const Buffer in = device.buffer(kPage);
    post_receive(qp, 1, {in});
    must(ibv_attach_mcast(qp, &group, 0), "ibv_attach_mcast");
    line.tell();
    EXPECT_EQ(expect_next(qp->recv_cq, 1).src_qp, line.hear());
    EXPECT_STREQ(in.data + kGrhSize, address);
    EXPECT_EQ(ibv_detach_mcast(qp, &group, 0), 0);
  };
  std::array members{Child(listen), Child(listen)};
  Device device;
  ibv_qp* qp = device.datagram_qp();
  for (const Child& member : members) member.hear();
  run(qp,
      {.local = {device.buffer_of(address)}, .ah = device.ah(group, gid_index), .peer = 0xff'ffff});
  for (Child& member : members) {
    member.tell(qp->qp_num);
    member.join();
  }
}

TEST(Processes, Ipv4MulticastReachesThemAll) {
  expect_multicast_between_processes("::ffff:239.7.7.7", 0);
}
TEST(Processes, Ipv6MulticastReachesThemAll) { expect_multicast_between_processes("ff0e::7:7", 1); }

TEST(Threads, ShareOneQpOneSrqAndOneCq) {
  constexpr int kThreads = 4;
  constexpr int kEach = 2000;
  constexpr int kAll = kThreads * kEach;
  Device device;
  ibv_cq* cq = device.cq(2 * kAll);
  ibv_srq* srq = device.srq(kAll);
  ibv_qp* qp =
      device.pair({.cap = {kAll, 0, 1, 0}, .cq = cq, .srq = srq, .operations = IBV_QP_EX_WITH_SEND})
          .client;
  std::vector<std::atomic<int>> times_completed(size_t{2} * kAll);
  in_threads(kThreads, [&](int thread) {
    for (uint64_t id = thread; id < kAll; id += kThreads) {
      post_receive(srq, kAll + id);
      if (thread % 2 == 0) {
        post(qp, {.id = id});
      } else {
        ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
        ibv_wr_start(extended);
        extended->wr_id = id;
        extended->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_send(extended);
        must(ibv_wr_complete(extended), "ibv_wr_complete");
      }
      for (const ibv_wc& wc : {next(cq), next(cq)}) {
        if (wc.status == IBV_WC_SUCCESS) ++times_completed.at(wc.wr_id);
      }
      if (id % 500 == 0) must(ibv_resize_cq(cq, 2 * kAll + static_cast<int>(id)), "ibv_resize_cq");
    }
  });
  EXPECT_EQ(std::count(times_completed.begin(), times_completed.end(), 1), 2 * kAll);
}

TEST(Threads, CreateUseAndDestroyObjectsOfOneContext) {
  const Device shared;
  in_threads(4, [&](int /*thread*/) {
    const ibv_gid group = parse_gid("::ffff:239.8.8.8");
    for (int round = 0; round < 40; ++round) {
      Device device(shared.context);
      const Buffer from = device.random_buffer(5000);
      const Buffer to = device.buffer(from.size);
      const auto [client, server] = device.pair({.srq = device.srq(1)});
      post_receive(server->srq, 1, {to});
      EXPECT_EQ(run(client, {.local = {from}}), IBV_WC_SUCCESS);
      expect_next(server->recv_cq, 1);
      EXPECT_TRUE(to.text() == from.text());
      EXPECT_EQ(move_to(server, IBV_QPS_ERR), 0);
      ibv_qp* member = device.datagram_qp({.cq = device.cq(1, device.channel())});
      EXPECT_EQ(ibv_attach_mcast(member, &group, 0), 0);
      run(member, {.ah = device.ah(group), .peer = 0xff'ffff});
      EXPECT_EQ(ibv_detach_mcast(member, &group, 0), 0);
    }
  });
  EXPECT_FALSE(shared.has_event());
}

TEST(Threads, DestroyingWaitsUntilADeliveredEventIsAcknowledged) {
  Device device;
  ibv_qp* qp = device.qp({.srq = device.srq(1)});
  connect(qp, qp->qp_num);
  ASSERT_EQ(move_to(qp, IBV_QPS_ERR), 0);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(device.context, &event), 0);
  auto destroyed = std::async(std::launch::async, [&] { return device.destroy(qp); });
  EXPECT_EQ(destroyed.wait_for(50ms), std::future_status::timeout);
  ibv_ack_async_event(&event);
  EXPECT_EQ(destroyed.get(), 0);
}

struct Fork : testing::Test {
  void SetUp() override {
    if (kUnderThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer cannot follow a threaded fork";
  }
};

TEST_F(Fork, AChildCannotUseItsParentsQpsAndDestroysThemHarmlessly) {
  Device device;
  const Buffer from = device.buffer_of("before");
  const Buffer to = device.buffer(from.size);
  const Pair pair = device.pair({.srq = device.srq(1)});
  post_receive(pair.server->srq, 1, {to});
  Child child([&](const Line& line) {
    EXPECT_EQ(try_post(pair.client, {}), EPERM);
    EXPECT_EQ(move_to(pair.server, IBV_QPS_ERR), EPERM);
    ibv_wc wc{};
    EXPECT_LT(ibv_poll_cq(pair.server->recv_cq, 1, &wc), 0);
    line.hear();
    EXPECT_STREQ(to.data, "");
    device.~Device();
  });
  std::ranges::copy(std::string_view("after!"), from.data);  // The page is copied here.
  EXPECT_EQ(run(pair.client, {.local = {from}}), IBV_WC_SUCCESS);
  EXPECT_EQ(to.text(), "after!");
  child.tell();
  child.join();
  EXPECT_EQ(write(pair.client, from, to), IBV_WC_SUCCESS);
}

TEST_F(Fork, AnInheritedContextAndPdServeNewQps) {
  Device device;
  const Buffer message = device.buffer_of("from the parent");
  Child child([&](const Line& line) {
    const Buffer in = device.buffer(kPage);
    ibv_qp* qp = device.qp();
    line.connect(qp);
    post_receive(qp, 1, {in});
    expect_next(qp->recv_cq, 1);
    EXPECT_EQ(in.data, message.text());
  });
  ibv_qp* qp = device.qp();
  child.connect(qp);
  EXPECT_EQ(run(qp, {.local = {message}}), IBV_WC_SUCCESS);
  child.join();
}

}  // namespace
}  // namespace softrnic::verbs_test
