// Several engines on one context. A QP's engine shows in the upper bits of its number.

#include <unistd.h>

#include <future>
#include <map>
#include <thread>

#include "tests/verbs/bench.h"

namespace softrnic::verbs_test {
namespace {

uint32_t range_of(const ibv_qp* qp) { return qp->qp_num >> 10; }

class Engines : public testing::Test {
 protected:
  ibv_cq* cq_on(int vector, ibv_comp_channel* channel = nullptr) {
    return device.own(ibv_create_cq(device.context, 4096, nullptr, channel, vector),
                      ibv_destroy_cq);
  }
  // Its send CQ chooses the engine.
  ibv_qp* qp_with(ibv_cq* send_cq, ibv_cq* receive_cq, ibv_srq* srq = nullptr) {
    ibv_qp_init_attr attributes{nullptr,   send_cq, receive_cq, srq, {1024, 1024, 1, 1, 0},
                                IBV_QPT_RC};
    return device.own(ibv_create_qp(device.pd, &attributes), ibv_destroy_qp);
  }
  ibv_cq* used_cq_on(int vector) {
    ibv_cq* cq = cq_on(vector);
    device.qp({.cq = cq});
    return cq;
  }

  Device device;
  int last_vector = device.context->num_comp_vectors - 1;
};

TEST_F(Engines, ThereIsAVectorForEachCpuAndNoOther) {
  EXPECT_EQ(last_vector + 1, ::sysconf(_SC_NPROCESSORS_ONLN));
  for (const int vector : {-1, last_vector + 1})
    EXPECT_EQ(error_of(ibv_create_cq(device.context, 1, nullptr, nullptr, vector)), EINVAL);
}

TEST_F(Engines, AQpFollowsTheVectorOfItsCqAndKeysServeAll) {
  const Buffer before = device.random_buffer(10'000);
  const Pair pair{device.qp({.cq = cq_on(0)}), device.qp({.cq = cq_on(last_vector)})};
  EXPECT_EQ(range_of(pair.client) != range_of(pair.server), last_vector > 0);
  EXPECT_EQ(range_of(device.qp({.cq = pair.server->send_cq})), range_of(pair.server));
  connect(pair);

  const Buffer after = device.buffer(before.size);
  EXPECT_EQ(write(pair.server, before, after), IBV_WC_SUCCESS);
  EXPECT_EQ(after.text(), before.text());
  const ibv_sge gone = after;
  ASSERT_EQ(device.destroy(after.mr), 0);
  EXPECT_EQ(write(pair.client, before, gone), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Engines, ThreadsThatMakeTheirOwnCqsGetEnginesOfTheirOwn) {
  const ibv_qp* first = device.qp();
  const ibv_qp* second = std::async(std::launch::async, [this] { return device.qp(); }).get();
  cpu_set_t cpus;
  ::sched_getaffinity(0, sizeof cpus, &cpus);
  EXPECT_EQ(range_of(first) != range_of(second), CPU_COUNT(&cpus) > 1);
}

TEST_F(Engines, ACqThatTwoEnginesFillKeepsTheOrderOfEachQpAndWakesItsChannel) {
  constexpr uint64_t kMessages = 1000;
  ibv_comp_channel* channel = device.channel();
  ibv_cq* shared = cq_on(0, channel);
  std::vector<Pair> pairs;
  for (const int vector : {0, last_vector}) {
    ibv_cq* own = used_cq_on(vector);
    connect(pairs.emplace_back(Pair{qp_with(own, own), qp_with(own, shared)}));
    for (uint64_t id = 0; id < kMessages; ++id) post_receive(pairs.back().server, id);
  }
  ASSERT_EQ(range_of(pairs[0].server) != range_of(pairs[1].server), last_vector > 0);
  std::vector<std::jthread> senders;
  senders.reserve(pairs.size());
  for (const Pair& pair : pairs) {
    senders.emplace_back([&pair] {
      for (uint64_t id = 0; id < kMessages; ++id) EXPECT_EQ(run(pair.client, {id}), IBV_WC_SUCCESS);
    });
  }

  std::map<uint32_t, uint64_t> next_id;
  for (uint64_t count = 0; count < 2 * kMessages;) {
    must(ibv_req_notify_cq(shared, 0), "arm the CQ");
    for (ibv_wc wc{}; ibv_poll_cq(shared, 1, &wc) == 1; ++count)
      ASSERT_EQ(wc.wr_id, next_id[wc.qp_num]++);
    if (count < 2 * kMessages) next_notified(channel);
  }
}

TEST_F(Engines, AnSrqGivesItsReceivesInOrderToQpsOfAnyVector) {
  ibv_srq* srq = device.srq(16);
  std::vector<Pair> pairs;
  for (const int vector : {0, last_vector}) {
    ibv_cq* cq = used_cq_on(vector);
    connect(pairs.emplace_back(Pair{device.qp(), qp_with(cq, cq, srq)}));
  }
  for (uint64_t id = 0; id < 16; ++id) post_receive(srq, id);
  for (uint64_t id = 0; id < 16; ++id) {
    ASSERT_EQ(run(pairs[id % 2].client, {}), IBV_WC_SUCCESS);
    expect_next(pairs[id % 2].server->recv_cq, id);
  }
}

}  // namespace
}  // namespace softrnic::verbs_test
