#include <gmock/gmock.h>

#include <deque>
#include <thread>

#include "base/random.h"
#include "dataplane/link/ring/ring_link.h"
#include "dataplane/wire/packet.h"

namespace softrnic::link {
namespace {

using Record = std::vector<std::byte>;

Record record_number(uint32_t number, size_t size) {
  Record record(size, static_cast<std::byte>(number));
  store(record.data(), number);
  return record;
}

bool put(RingWriter& writer, const wire::Path& path, const Record& record) {
  std::byte* buffer = writer.reserve(path, record.size());
  if (buffer == nullptr) return false;
  std::ranges::copy(record, buffer);
  writer.commit();
  writer.publish();
  return true;
}

class Collector final : public PacketSink {
 public:
  void deliver(const wire::Path& /*arrival*/, ConstBytes packet) noexcept override {
    numbers.push_back(load<uint32_t>(packet.data()));
  }
  std::vector<uint32_t> numbers;
};

TEST(Ring, KeepsRecordsAndTheirPathsInOrderThroughWrapsAndNewWriters) {
  const auto ring = std::make_unique<Ring>();
  RingWriter writer(*ring);
  Random random(1);
  std::deque<std::pair<wire::Path, Record>> model;
  size_t refusals = 0;
  for (uint32_t number = 0; number < 20'000; ++number) {
    const wire::Path path{.ifindex = number / 7};
    const Record record = record_number(number, 12 + random.below(wire::kMaxMtu));
    if (random.chance(0.01)) {
      writer.reserve(path, 100);  // A writer is killed in the middle of a record.
      writer = RingWriter(*ring);
    }
    if (put(writer, path, record)) {
      model.emplace_back(path, record);
      continue;
    }
    ++refusals;
    RingReader reader(*ring);
    for (size_t count = 1 + random.below(model.size()); count > 0; --count, model.pop_front()) {
      ASSERT_TRUE(std::ranges::equal(reader.next(), model.front().second));
      ASSERT_EQ(ring->path, model.front().first);
    }
    EXPECT_TRUE(reader.finish()) << "the writer was waiting for room";
  }
  EXPECT_GT(refusals, 50U);
}

TEST(Ring, ShortRecordsShowTogetherAndThoseOfAKilledWriterNever) {
  const auto ring = std::make_unique<Ring>();
  const auto commit = [](RingWriter& writer, uint32_t count) {
    for (uint32_t number = 1; number <= count; ++number) {
      store(writer.reserve({}, 16), count * number);
      writer.commit();
    }
  };
  RingWriter killed(*ring);
  commit(killed, 5);
  RingWriter writer(*ring);
  commit(writer, 2);
  EXPECT_TRUE(is_empty(*ring));

  writer.publish();
  RingReader reader(*ring);
  EXPECT_EQ(load<uint32_t>(reader.next().data()), 2U);
  EXPECT_EQ(load<uint32_t>(reader.next().data()), 4U);
  EXPECT_TRUE(reader.next().empty());
}

TEST(RingLink, ASleepingReaderIsWokenForEveryBurst) {
  constexpr uint32_t kRecords = 20'000;
  FabricMemory memory = FabricMemory::create();
  RingLink sender(memory, 1, memory.open_slot(1));
  RingLink receiver(memory, 2, memory.open_slot(2));
  const std::jthread writing([&] {
    for (uint32_t number = 0; number < kRecords; ++number) {
      while (!sender.forward(2, {}, record_number(number, 64))) std::this_thread::yield();
      sender.flush();
    }
  });

  Collector collector;
  while (collector.numbers.size() < kRecords) {
    receiver.want_doorbell(true);
    if (receiver.receive(collector) > 0) continue;
    std::array<pollfd, 1> doorbell{{{receiver.doorbell(), POLLIN}}};
    EXPECT_EQ(sys::poll_until(doorbell, Clock::now() + 30s), 1);
    receiver.silence_doorbell();
  }
  EXPECT_TRUE(std::ranges::is_sorted(collector.numbers));
}

TEST(RingLink, APacketOutlivesItsWriterAndNoneReachesAClosedSlot) {
  FabricMemory memory = FabricMemory::create();
  RingLink receiver(memory, 2, memory.open_slot(2));
  {
    RingLink sender(memory, 1, memory.open_slot(1));
    EXPECT_TRUE(sender.forward(2, {}, record_number(7, 64)));
    sender.flush();
  }
  memory.close_slot(1);

  Collector collector;
  receiver.receive(collector);
  EXPECT_THAT(collector.numbers, testing::ElementsAre(7));
  EXPECT_FALSE(receiver.forward(1, {}, record_number(8, 64)));
}

}  // namespace
}  // namespace softrnic::link
