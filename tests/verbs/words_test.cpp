// An aligned word of a program's memory is read and written whole.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <thread>

#include "tests/verbs/bench.h"

namespace softrnic::verbs_test {
namespace {

constexpr size_t kWords = 512;
constexpr int kOperations = 20'000;
// With the second, each packet ends in the middle of a word.
constexpr std::array<size_t, 2> kOffsets{0, 3};

bool is_torn(uint64_t word) { return word != 0 && word != UINT64_MAX; }

TEST(Words, AreReadWholeWhileTheirOwnerChangesThem) {
  Device device;
  const Pair pair = device.pair({}, {.mtu = IBV_MTU_256});
  const Buffer changing = device.buffer(8 * kWords);
  const Buffer copy = device.buffer(8 * kWords);
  const std::jthread owner([&](const std::stop_token& stop) {
    for (uint64_t value = 0; !stop.stop_requested(); value = ~value) {
      for (size_t i = 0; i < kWords; ++i)
        std::atomic_ref(changing.word(i)).store(value, std::memory_order_relaxed);
    }
  });
  for (int i = 0; i < kOperations; ++i) {
    const size_t offset = kOffsets[i % 2];
    const ibv_sge from = changing.slice(offset, changing.size - offset);
    const ibv_sge to = copy.slice(offset, copy.size - offset);
    ASSERT_EQ(i % 4 < 2 ? read(pair.client, to, from) : write(pair.client, from, to),
              IBV_WC_SUCCESS);
    ASSERT_TRUE(std::none_of(&copy.word(1), &copy.word(kWords), is_torn));
  }
}

TEST(Words, AreWrittenWholeWhileTheirOwnerReadsThem) {
  Device device;
  const Pair pair = device.pair({}, {.mtu = IBV_MTU_256});
  const Buffer watched = device.buffer(8 * kWords);
  const std::array sources{device.buffer(8 * kWords), device.buffer(8 * kWords)};
  std::memset(sources[1].data, 0xff, sources[1].size);
  std::atomic<int> torn = 0;
  const std::jthread owner([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (size_t i = 1; i < kWords; ++i) torn += is_torn(std::atomic_ref(watched.word(i))) ? 1 : 0;
    }
  });
  for (int i = 0; i < kOperations; ++i) {
    const size_t offset = kOffsets[i / 2 % 2];
    const ibv_sge from = sources[i % 2].slice(offset, watched.size - offset);
    const ibv_sge to = watched.slice(offset, watched.size - offset);
    ASSERT_EQ(i % 8 < 4 ? read(pair.client, to, from) : write(pair.client, from, to),
              IBV_WC_SUCCESS);
  }
  EXPECT_EQ(torn, 0);
}

}  // namespace
}  // namespace softrnic::verbs_test
