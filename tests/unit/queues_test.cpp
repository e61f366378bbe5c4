#include <gtest/gtest.h>
#include <sys/mman.h>

#include <csignal>
#include <set>
#include <thread>

#include "base/fd.h"
#include "base/mapping.h"
#include "dataplane/limits.h"
#include "dataplane/memory/user_memory.h"
#include "dataplane/queue/work_queues.h"

namespace softrnic::queue {
namespace {

using namespace memory;

std::pmr::memory_resource& heap() { return *std::pmr::new_delete_resource(); }

struct Events final : Observer {
  void on_completion_event(void* /*owner*/) noexcept override { ++notifications; }
  void on_async_event(ibv_event_type /*type*/, void* /*owner*/) noexcept override {}
  void on_first_packet(uint32_t /*qp_number*/) noexcept override {}

  std::atomic<unsigned> notifications = 0;
};

TEST(SlotQueue, BehavesLikeADequeAtEveryCapacity) {
  for (uint32_t capacity = 0; capacity < 70; ++capacity) {
    SlotQueue queue(capacity, sizeof(uint64_t), heap());
    std::deque<uint64_t> model;
    Random random(capacity);
    for (int round = 0; round < 300; ++round) {
      const size_t published = model.size();
      for (uint32_t count = random.below(capacity + 3); count > 0; --count) {
        std::byte* slot = queue.claim();
        ASSERT_EQ(slot == nullptr, model.size() == capacity) << capacity;
        if (slot != nullptr) store(slot, model.emplace_back(random.next()));
      }
      ASSERT_EQ(queue.size(), published);
      if (random.chance(0.2)) {
        queue.abandon_claims();
        model.resize(published);
      }
      queue.publish();
      for (uint32_t count = random.below(model.size() + 1); count > 0; --count) {
        ASSERT_EQ(load<uint64_t>(queue.slot(queue.head())), model.front()) << capacity;
        queue.pop();
        model.pop_front();
      }
    }
  }
}

TEST(SlotQueue, TouchesLittleMemoryWhileItHoldsLittle) {
  SlotQueue queue(kMaxQueueDepth, 64, heap());
  std::set<std::byte*> used;
  for (int i = 0; i < 100'000; ++i) {
    used.insert(queue.claim());
    queue.publish();
    if (queue.size() > 4) queue.pop();
  }
  EXPECT_LE(used.size(), 16U);
}

void add(CompletionBatch& batch, CompletionQueue& cq, uint64_t id, uint32_t qp = 0) {
  ASSERT_TRUE(batch.add(cq, {.wc = {.wr_id = id, .qp_num = qp}}, false));
}

std::vector<uint64_t> poll_ids(CompletionQueue& cq, size_t limit = 100) {
  std::vector<uint64_t> ids;
  cq.poll(limit, [&](const Completion& entry) { ids.push_back(entry.wc.wr_id); });
  return ids;
}

TEST(CompletionQueue, KeepsOrderThroughPurgeAndResize) {
  Events events;
  CompletionQueue cq({.depth = 30});
  CompletionBatch batch(events);
  for (uint32_t id = 0; id < 20; ++id) add(batch, cq, id, id % 3 == 0 ? 1 : 2);
  EXPECT_TRUE(poll_ids(cq).empty());
  batch.publish();
  EXPECT_EQ(poll_ids(cq, 2), (std::vector<uint64_t>{0, 1}));

  cq.purge(2);
  EXPECT_THROW(cq.resize(5), Error);
  cq.resize(6);
  EXPECT_EQ(poll_ids(cq), (std::vector<uint64_t>{3, 6, 9, 12, 15, 18}));
}

TEST(CompletionQueue, ArmingForSolicitedEntriesDoesNotWeakenAnEarlierRequest) {
  Events events;
  CompletionQueue cq({.depth = 4});
  CompletionBatch batch(events);
  cq.arm(false);
  cq.arm(true);
  add(batch, cq, 0);
  batch.publish();
  EXPECT_EQ(events.notifications, 1U);
}

// A lost wake-up shows as an entry that is neither polled nor announced.
TEST(CompletionQueue, AnEntryThatRacesWithArmingIsPolledOrAnnounced) {
  constexpr uint64_t kRounds = 2000;
  Events events;
  CompletionQueue cq({.depth = 4});
  std::atomic<uint64_t> started = 0;
  std::atomic<uint64_t> published = 0;
  const std::jthread engine([&] {
    CompletionBatch batch(events);
    for (uint64_t round = 0; round < kRounds; ++round) {
      started.wait(round);
      add(batch, cq, round);
      batch.publish();
      ++published;
      published.notify_one();
    }
  });
  for (uint64_t round = 0; round < kRounds; ++round) {
    const unsigned before = events.notifications;
    ++started;
    started.notify_one();
    cq.arm(false);
    const bool was_polled = !poll_ids(cq).empty();
    published.wait(round);
    EXPECT_TRUE(was_polled || (events.notifications > before && poll_ids(cq).size() == 1));
  }
}

TEST(Limits, TheMostCanBeCreatedAndOneMoreCannot) {
  const auto create_send_queue = [](ibv_qp_cap cap) {
    return SendQueue(IBV_QPT_RC, cap, false, heap()).depth();
  };
  EXPECT_EQ(create_send_queue({kMaxQueueDepth, 0, kMaxSges, 0, kMaxInlineSize}), kMaxQueueDepth);
  EXPECT_THROW(create_send_queue({kMaxQueueDepth + 1}), Error);
  EXPECT_THROW(create_send_queue({1, 0, kMaxSges + 1}), Error);
  EXPECT_THROW(create_send_queue({1, 0, 1, 0, kMaxInlineSize + 1}), Error);
  EXPECT_EQ(ReceiveQueue({kMaxQueueDepth, kMaxSges}).config().depth, kMaxQueueDepth);
  EXPECT_THROW(ReceiveQueue({kMaxQueueDepth + 1, 1}), Error);
  EXPECT_THROW(ReceiveQueue({1, kMaxSges + 1}), Error);
  EXPECT_EQ(CompletionQueue({.depth = kMaxCqDepth}).depth(), kMaxCqDepth);
  EXPECT_THROW(CompletionQueue({.depth = kMaxCqDepth + 1}), Error);
  EXPECT_THROW(CompletionQueue({.depth = 0}), Error);
}

TEST(SendQueue, AFullQueueNamesTheFirstRequestThatDidNotFit) {
  for (const OnError on_error : {OnError::kKeepEarlier, OnError::kPostNothing}) {
    SendQueue queue(IBV_QPT_RC, {.max_send_wr = 2}, false, heap());
    std::array<ibv_send_wr, 4> requests{};
    for (size_t i = 0; i < 3; ++i) requests.at(i).next = &requests.at(i + 1);
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(queue.post(requests.data(), &bad, on_error), ENOMEM);
    EXPECT_EQ(bad, &requests[2]);
    EXPECT_EQ(queue.tail(), on_error == OnError::kKeepEarlier ? 2U : 0U);
  }
}

TEST(SendQueue, RefusesWhatItsQpCannotDo) {
  const auto post = [](ibv_qp_type type, ibv_wr_opcode opcode, int sge_count, uint32_t length,
                       unsigned flags = 0) {
    SendQueue queue(type, {1, 0, 2, 0, 64}, false, heap());
    std::array<ibv_sge, 3> sges{{{0, length}, {0, length}}};
    ibv_send_wr request{0, nullptr, sges.data(), sge_count, opcode, flags};
    ibv_send_wr* bad = nullptr;
    return queue.post(&request, &bad, OnError::kKeepEarlier);
  };
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_SEND, 2, 1U << 30), 0);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_SEND, 2, (1U << 30) + 1), EINVAL);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_SEND, 2, 1U << 31), EINVAL);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_SEND, 3, 1), EINVAL);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_SEND, -1, 1), EINVAL);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_SEND, 1, 65, IBV_SEND_INLINE), EINVAL);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 4), EINVAL);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_BIND_MW, 0, 0), EINVAL);
  EXPECT_EQ(post(IBV_QPT_RC, IBV_WR_TSO, 0, 0), EINVAL);
  EXPECT_EQ(post(IBV_QPT_UC, IBV_WR_RDMA_READ, 0, 0), EINVAL);
  EXPECT_EQ(post(IBV_QPT_UD, IBV_WR_RDMA_WRITE, 0, 0), EINVAL);
  EXPECT_EQ(post(IBV_QPT_UD, IBV_WR_SEND, 0, 0), EINVAL);  // It has no address handle.
}

TEST(ReceiveQueue, ABadRequestEndsTheListAndTheEarlierOnesStay) {
  Events events;
  ReceiveQueue queue({.depth = 4, .max_sges = 2});
  std::array<ibv_sge, 3> sges{{{0, 0xffff'ffff}, {0, 1}}};
  ibv_recv_wr second{2, nullptr, sges.data(), 3};
  ibv_recv_wr first{1, &second, sges.data(), 2};
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(queue.post(&first, &bad), EINVAL);
  EXPECT_EQ(bad, &second);

  Receive receive;
  EXPECT_TRUE(queue.take(receive, events));
  EXPECT_EQ(receive.capacity, uint64_t{1} << 32);
  EXPECT_FALSE(queue.take(receive, events));
}

constexpr Accessor kQp{Domain{1}, 7};

KeyError error_of(const Result<uintptr_t, KeyError>& result) {
  return result ? KeyError::kNone : result.error();
}

TEST(Shuffle, IsAPermutationInWhichNoStepIsCommon) {
  constexpr uint32_t kCount = 1 << 14;
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Shuffle<14> shuffle{Random(seed)};
    std::vector<unsigned> steps(kCount);
    for (uint32_t number = 0; number < kCount; ++number) {
      ASSERT_EQ(shuffle.reveal(shuffle.hide(number)), number);
      ++steps.at((shuffle.hide((number + 1) % kCount) - shuffle.hide(number)) % kCount);
    }
    EXPECT_LT(std::ranges::max(steps), kCount / 100) << seed;
  }
}

TEST(KeyTable, TranslatesWithinBoundsOnlyEvenAtTheEndOfTheAddressSpace) {
  KeyTable keys(1);
  for (const uint64_t iova : {uint64_t{0}, uint64_t{0x5000}, -uint64_t{100}}) {
    const uint32_t key =
        keys.add({.domain = kQp.domain, .iova = iova, .length = 100, .memory = 0x9000}).key;
    EXPECT_EQ(*keys.translate(kQp, key, iova + 99, 1, 0), 0x9000U + 99);
    EXPECT_EQ(error_of(keys.translate(kQp, key, iova + 99, 2, 0)), KeyError::kOutOfBounds);
    EXPECT_EQ(error_of(keys.translate(kQp, key, iova - 1, 2, 0)), KeyError::kOutOfBounds);
    EXPECT_EQ(error_of(keys.translate(kQp, key, iova + 2, -uint64_t{1}, 0)),
              KeyError::kOutOfBounds);
  }
}

TEST(KeyTable, AKeyStaysDeadWhenItsPlaceIsUsedAgain) {
  KeyTable keys(1);
  std::set<uint32_t> seen{0};
  for (int i = 0; i < 2000; ++i) {
    Region& region = keys.add({.domain = kQp.domain, .length = 1});
    const uint32_t key = region.key;
    ASSERT_TRUE(seen.insert(key).second);
    ASSERT_TRUE(keys.translate(kQp, key, 0, 1, 0));
    keys.remove(region);
    ASSERT_EQ(error_of(keys.translate(kQp, key, 0, 1, 0)), KeyError::kUnknownKey);
  }
}

TEST(KeyTable, ABindNeedsTheRegionsConsent) {
  KeyTable keys(1);
  Region& window = keys.add({.kind = Region::Kind::kWindowType1, .domain = kQp.domain});
  const auto bind = [&](Region region, unsigned access, uint64_t length) {
    region.length = 100;
    return keys.bind_window(kQp, {window.key, 1, keys.add(region).key, access, 0, length});
  };
  const Region read_only{.domain = kQp.domain, .access = IBV_ACCESS_MW_BIND};
  EXPECT_EQ(bind({.domain = kQp.domain}, IBV_ACCESS_REMOTE_READ, 8), KeyError::kNoPermission);
  EXPECT_EQ(bind({.access = IBV_ACCESS_MW_BIND}, IBV_ACCESS_REMOTE_READ, 8),
            KeyError::kWrongDomain);
  EXPECT_EQ(bind(read_only, IBV_ACCESS_REMOTE_WRITE, 8), KeyError::kNoPermission);
  EXPECT_EQ(bind(read_only, IBV_ACCESS_REMOTE_READ, 101), KeyError::kOutOfBounds);
  EXPECT_EQ(bind(read_only, IBV_ACCESS_REMOTE_READ, 100), KeyError::kNone);
  EXPECT_EQ(error_of(keys.translate(kQp, window.key, 0, 8, 0)), KeyError::kUnknownKey);  // No lkey.
  EXPECT_EQ(keys.invalidate_window(kQp, window.key), KeyError::kNoPermission);
  EXPECT_EQ(bind(read_only, 0, 0), KeyError::kNone);
  EXPECT_EQ(window.parent, nullptr);
}

TEST(KeyTable, AZeroBasedWindowCountsFromItsOwnStart) {
  KeyTable keys(1);
  const Region& window = keys.add({.kind = Region::Kind::kWindowType2, .domain = kQp.domain});
  const Region& region =
      keys.add({Region::Kind::kMemory, kQp.domain, IBV_ACCESS_MW_BIND, 0x5000, 100, 0x9000});
  const unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED;
  ASSERT_EQ(keys.bind_window(kQp, {window.key, 1, region.key, access, 0x5010, 16}),
            KeyError::kNone);
  EXPECT_EQ(*keys.translate(kQp, window.key, 4, 8, IBV_ACCESS_REMOTE_READ), 0x9014U);
}

TEST(UserMemory, WritesEverySizeAtEveryAlignmentExactly) {
  std::array<std::byte, 24> message{};
  for (size_t i = 0; i < message.size(); ++i) message.at(i) = std::byte(i + 1);
  for (size_t size = 0; size <= message.size(); ++size) {
    for (size_t offset = 0; offset < 8; ++offset) {
      std::array<std::byte, 40> memory{};
      std::array<std::byte, 40> expected{};
      std::copy_n(message.begin(), size, &expected.at(offset));
      ASSERT_TRUE(write_user_memory(reinterpret_cast<uintptr_t>(&memory.at(offset)),
                                    ConstBytes(message).first(size)));
      ASSERT_EQ(memory, expected);
    }
  }
}

void expect_every_access_to_fail(uintptr_t address) {
  std::array<std::byte, 64> bytes{};
  EXPECT_FALSE(read_user_memory(bytes, address));
  EXPECT_FALSE(write_user_memory(address, bytes));
  EXPECT_FALSE(fetch_add_user_memory(address, 1));
  EXPECT_FALSE(compare_swap_user_memory(address, 0, 1));
}

TEST(UserMemory, ATruncatedFileAndAnUnmappedPageAreFailures) {
  guard_user_memory();
  const Fd empty_file(::memfd_create("empty", MFD_CLOEXEC));
  Mapping page(empty_file.get(), 0, 4096);
  ASSERT_TRUE(page);
  const auto address = reinterpret_cast<uintptr_t>(page.as<void>());
  expect_every_access_to_fail(address);
  page = Mapping();
  expect_every_access_to_fail(address);
}

void fault_with_a_handler_of_its_own() {
  (void)std::signal(SIGSEGV, [](int) { ::_exit(42); });
  guard_user_memory();
  void* page = ::mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fetch_add_user_memory(reinterpret_cast<uintptr_t>(page), 1)) return;
  (void)std::fputs("survived ours", stderr);
  *static_cast<volatile int*>(page) = 1;
}

TEST(UserMemoryDeathTest, TheProgramsOwnFaultsStillReachItsHandler) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, in which we are not yet set up.
  EXPECT_EXIT(fault_with_a_handler_of_its_own(), testing::ExitedWithCode(42), "survived ours");
}

}  // namespace
}  // namespace softrnic::queue
