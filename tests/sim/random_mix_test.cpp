// Random mixes of all operations on a bad network, against a model that executes each request whole
// and at once: memory equals the model's, and each request completes exactly once and in order.

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/sim/testbed.h"

namespace softrnic::sim {
namespace {

constexpr std::array kOpcodes{IBV_WR_SEND,
                              IBV_WR_SEND_WITH_IMM,
                              IBV_WR_SEND_WITH_INV,
                              IBV_WR_RDMA_WRITE,
                              IBV_WR_RDMA_WRITE_WITH_IMM,
                              IBV_WR_RDMA_READ,
                              IBV_WR_RDMA_READ,
                              IBV_WR_ATOMIC_CMP_AND_SWP,
                              IBV_WR_ATOMIC_FETCH_AND_ADD,
                              IBV_WR_ATOMIC_WRITE,
                              IBV_WR_BIND_MW,
                              IBV_WR_LOCAL_INV};

// The requests of one QP, and what the model expects of them.
class Flow {
 public:
  Flow(Qp& from, Qp& to, Cq& receive_cq)
      : from_(from),
        to_(to),
        receive_cq_(receive_cq),
        random_(from.host().network().random()),
        target_(to.random_buffer(size_t{80} * from.real().mtu())),
        windowed_(from.zeroed_buffer(8)),
        model_(target_.bytes) {}

  void post_random_request() {
    const ibv_wr_opcode opcode = kOpcodes.at(random_.below(kOpcodes.size()));
    Request request{next_id_++, opcode};
    if (opcode == IBV_WR_BIND_MW) return bind_window(request.id);
    if (random_.chance(0.3)) request.flags = 0;
    switch (opcode) {
      case IBV_WR_LOCAL_INV: request.immediate_or_key = open_window(from_, windowed_); break;
      case IBV_WR_RDMA_READ: plan_read(request); break;
      case IBV_WR_ATOMIC_CMP_AND_SWP:
      case IBV_WR_ATOMIC_FETCH_AND_ADD: plan_atomic(request); break;
      case IBV_WR_ATOMIC_WRITE: plan_write(request, 8); break;
      case IBV_WR_RDMA_WRITE:
      case IBV_WR_RDMA_WRITE_WITH_IMM: plan_write(request, random_size()); break;
      default: plan_send(request);
    }
    if ((request.flags & IBV_SEND_SIGNALED) != 0) completions_.push_back(succeeded(request.id));
    from_.post(std::move(request));
  }

  // Receives are posted late, so that some messages find none.
  void post_receives() {
    for (; receives_posted_ < receives_.size(); ++receives_posted_) {
      ASSERT_EQ(to_.try_post_receive(receives_posted_, receives_[receives_posted_].sges), 0);
    }
  }

  void expect_to_match_the_model() {
    ASSERT_EQ(from_.completions(), completions_);
    ASSERT_TRUE(from_.real().send_queue().empty());
    ASSERT_TRUE(target_.bytes == model_);
    ASSERT_TRUE(std::ranges::all_of(
        contents_, [](const auto& expected) { return expected.first->bytes == expected.second; }));
    ASSERT_EQ(target_.region->windows, 0U);
    ASSERT_EQ(windowed_.region->windows, windows_left_open_);

    const auto received = receive_cq_.poll();
    ASSERT_EQ(received.size(), receives_.size());
    for (size_t id = 0; id < received.size(); ++id) {
      const ibv_wc& wc = received[id];
      ASSERT_TRUE(wc.wr_id == id && wc.status == IBV_WC_SUCCESS &&
                  wc.byte_len == receives_[id].length && wc.imm_data == receives_[id].trailer)
          << "receive " << id;
    }
  }

 private:
  struct Receive {
    std::vector<ibv_sge> sges;
    size_t length;
    uint32_t trailer;
  };

  size_t random_size() {
    const uint32_t mtu = from_.real().mtu();
    if (random_.chance(0.03)) return random_.below(model_.size());
    if (random_.chance(0.3)) return size_t{mtu} * random_.below(4);
    return random_.below(random_.chance(0.5) ? 64 : 5 * mtu);
  }

  std::vector<ibv_sge> split(const Buffer& buffer) {
    const size_t cut = random_.below(buffer.bytes.size() + 1);
    return {buffer.slice(0, cut), buffer.slice(cut, buffer.bytes.size() - cut)};
  }

  // Picks the remote range. Small ones crowd together, so that they overlap.
  Bytes aim(Request& request, size_t size) {
    const size_t offset =
        size == 8 ? 8 * random_.below(8) : random_.below(model_.size() - size + 1);
    request.remote = target_.slice(offset, size);
    return Bytes(model_).subspan(offset, size);
  }

  // Only a fence keeps a change from overtaking an earlier READ (IBTA vol. 1, 10.8.3.3).
  void fence_if_needed(Request& request) {
    const ibv_sge& changed = request.remote;
    if (std::ranges::none_of(unfenced_reads_, [&](const ibv_sge& read) {
          return read.addr < changed.addr + changed.length &&
                 changed.addr < read.addr + read.length;
        })) {
      return;
    }
    request.flags |= IBV_SEND_FENCE;
    unfenced_reads_.clear();
  }

  const Buffer& add_message(Request& request, size_t size) {
    const Buffer& message = from_.random_buffer(size);
    request.local = split(message);
    if (size <= 256 && random_.chance(0.5)) request.flags |= IBV_SEND_INLINE;
    return message;
  }

  std::vector<ibv_sge> expect_to_be_filled(const Qp& owner, ConstBytes bytes) {
    const Buffer& buffer = owner.zeroed_buffer(bytes.size());
    contents_.emplace_back(&buffer, Data(bytes.begin(), bytes.end()));
    return split(buffer);
  }

  void plan_send(Request& request) {
    const Buffer& message = add_message(request, random_size());
    if (request.opcode == IBV_WR_SEND_WITH_IMM) request.immediate_or_key = random_.next32();
    if (request.opcode == IBV_WR_SEND_WITH_INV)
      request.immediate_or_key = open_window(to_, target_);
    receives_.push_back(
        {expect_to_be_filled(to_, message.bytes), message.bytes.size(), request.immediate_or_key});
  }

  void plan_write(Request& request, size_t size) {
    std::ranges::copy(add_message(request, size).bytes, aim(request, size).begin());
    fence_if_needed(request);
    if (request.opcode != IBV_WR_RDMA_WRITE_WITH_IMM) return;
    request.immediate_or_key = random_.next32();
    receives_.push_back({{}, size, request.immediate_or_key});
  }

  void plan_read(Request& request) {
    request.local = expect_to_be_filled(from_, aim(request, random_size()));
    unfenced_reads_.push_back(request.remote);
  }

  void plan_atomic(Request& request) {
    const Bytes word = aim(request, 8);
    const auto old = load<uint64_t>(word.data());
    request.local = expect_to_be_filled(from_, word);
    request.compare_or_add = random_.chance(0.5) ? old : random_.next();
    request.swap = random_.next();
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      store(word.data(), old + request.compare_or_add);
    } else if (request.compare_or_add == old) {
      store(word.data(), request.swap);
    }
    fence_if_needed(request);
  }

  void bind_window(uint64_t id) {
    from_.post_bind(id, from_.host().create_window(memory::Region::Kind::kWindowType2), windowed_,
                    kRemoteAccess);
    completions_.push_back(succeeded(id));
    ++windows_left_open_;
  }

  // Returns the key of a window that is bound already, for a request to invalidate.
  static uint32_t open_window(const Qp& owner, const Buffer& buffer) {
    const memory::Region& window = owner.host().create_window(memory::Region::Kind::kWindowType2);
    const memory::WindowBind bind{window.key, 0, buffer.region->key, 0, buffer.region->iova, 8};
    EXPECT_EQ(owner.real().keys().bind_window(owner.real().accessor(), bind),
              memory::KeyError::kNone);
    return window.key;
  }

  Qp& from_;
  Qp& to_;
  Cq& receive_cq_;
  Random& random_;
  const Buffer& target_;
  const Buffer& windowed_;

  Data model_;
  uint64_t next_id_ = 0;
  std::vector<Outcome> completions_;
  std::vector<Receive> receives_;
  size_t receives_posted_ = 0;
  std::vector<std::pair<const Buffer*, Data>> contents_;
  std::vector<ibv_sge> unfenced_reads_;
  uint32_t windows_left_open_ = 0;
};

void add_connection(Host& left, Host& right, std::deque<Flow>& flows) {
  Random& random = left.network().random();
  const auto depth = static_cast<uint8_t>(1 << random.below(5));
  Cq& left_receives = left.create_cq(1000);
  Cq& right_receives = right.create_cq(1000);
  Qp& client = left.create_qp({.receive_cq = &left_receives.queue});
  Qp& server = right.create_qp({.receive_cq = &right_receives.queue});
  Testbed::connect(client, server,
                   {.first_psn = Psn(0xff'ffff - random.below(300)),
                    .mtu = static_cast<ibv_mtu>(IBV_MTU_256 + random.below(3)),
                    .rnr_timer = static_cast<uint8_t>(1 + random.below(10)),
                    .read_depth = depth,
                    .responder_depth = depth});
  flows.emplace_back(client, server, right_receives);
  flows.emplace_back(server, client, left_receives);
}

// Returns the number of packets that were sent again.
uint64_t run_mix(const Conditions& conditions, bool is_loopback) {
  Testbed net(conditions);
  Host& left = net.add_host("192.0.2.1");
  Host& right = net.add_host(is_loopback ? "192.0.2.1" : "192.0.2.2");
  std::deque<Flow> flows;
  for (int i = 0; i < 2; ++i) add_connection(left, right, flows);

  Random& random = net.random();
  for (int step = 0; step < 300; ++step) {
    flows[random.below(flows.size())].post_random_request();
    if (random.chance(0.5)) flows[random.below(flows.size())].post_receives();
    if (random.chance(0.2)) net.run_for(random.below(100) * 1us);
  }
  for (Flow& flow : flows) flow.post_receives();
  EXPECT_TRUE(net.run_until_idle(10min));
  for (Flow& flow : flows) flow.expect_to_match_the_model();
  return left.counters()[Counter::kRetransmittedPackets];
}

void run_seeds(Conditions conditions) {
  constexpr uint64_t kSeeds = 40;
  // With --gtest_shuffle and --gtest_repeat, each run tries seeds of its own.
  const uint64_t first =
      GTEST_FLAG_GET(shuffle) ? kSeeds * testing::UnitTest::GetInstance()->random_seed() : 0;
  uint64_t retransmissions = 0;
  for (uint64_t seed = first; seed < first + kSeeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    conditions.seed = seed;
    retransmissions += run_mix(conditions, seed % 4 == 3);
  }
  EXPECT_GT(retransmissions, 0U);  // Otherwise recovery was never exercised.
}

TEST(RandomMix, MatchesTheModelWithLittleRoom) { run_seeds({.room = 3}); }
TEST(RandomMix, MatchesTheModelUnderLoss) { run_seeds({.loss = 0.05}); }
TEST(RandomMix, MatchesTheModelUnderDuplication) { run_seeds({.duplication = 0.2}); }
TEST(RandomMix, MatchesTheModelUnderReordering) { run_seeds({.reordering = 0.1}); }

TEST(RandomMix, MatchesTheModelUnderEveryFaultAtOnce) {
  run_seeds({.loss = 0.03, .duplication = 0.05, .reordering = 0.05, .detour = 2ms, .room = 10});
}

}  // namespace
}  // namespace softrnic::sim
