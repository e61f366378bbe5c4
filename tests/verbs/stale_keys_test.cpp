// A key never reaches memory that was not registered.

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "tests/verbs/bench.h"

namespace softrnic::verbs_test {
namespace {

constexpr size_t kSize = 16 * kPage;

// As a program that the shim cannot see would.
char* map_raw(void* start, size_t size) {
  const long result = ::syscall(SYS_mmap, start, size, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  must(result == -1 ? errno : 0, "map memory at the old address");
  return reinterpret_cast<char*>(result);
}

void map_over(char* start, size_t size) {
  EXPECT_EQ(
      ::mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
      start);
}

class StaleKeys : public testing::Test {
 protected:
  Buffer register_range(char* data, size_t size, unsigned access = kFullAccess) {
    return {data, size, device.own(ibv_reg_mr(device.pd, data, size, access), ibv_dereg_mr)};
  }

  // Something else now lies at that page of the region. No operation may read or write it.
  void expect_unreachable(const Buffer& old, size_t offset = 0) {
    std::memset(old.data + offset, 'n', 8);
    const ibv_sge word = old.slice(offset, 8);
    EXPECT_EQ(write(device.pair().client, local.slice(0, 8), word), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(read(device.pair().client, local.slice(0, 8), word), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(run(device.pair().client, {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                                         .local = {local.slice(0, 8)},
                                         .remote = word,
                                         .compare_or_add = 1}),
              IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(write(device.pair().client, word, local.slice(0, 8)), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(read(device.pair().client, word, local.slice(0, 8)), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(old.text(offset, 8), "nnnnnnnn");
    EXPECT_EQ(local.text(), "llllllll");
  }
  void expect_reachable(const Buffer& region, size_t offset = 0) {
    EXPECT_EQ(write(pair.client, local, region.slice(offset, 8)), IBV_WC_SUCCESS);
    EXPECT_EQ(region.text(offset, 8), "llllllll");
  }

  Device device;
  Buffer local = device.buffer_of("llllllll");
  Pair pair = device.pair();
  Buffer region = device.buffer(kSize);
};

TEST_F(StaleKeys, AfterMunmapOnlyThePagesThatWentAreLost) {
  ::munmap(region.data + kPage, kPage);
  map_raw(region.data + kPage, kPage);
  expect_unreachable(region, kPage);
  expect_reachable(region, 0);
  expect_reachable(region, 2 * kPage);
}

TEST_F(StaleKeys, AfterMapFixedANewRegistrationWorksAndTheOldDoesNot) {
  map_over(region.data, kSize);
  expect_reachable(register_range(region.data, kSize));
  expect_unreachable(region);
}

TEST_F(StaleKeys, AfterMremapNeitherTheSourceNorTheTargetIsReached) {
  const Buffer target = device.buffer(kSize);
  ASSERT_EQ(::mremap(region.data, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, target.data),
            target.data);
  map_raw(region.data, kSize);
  expect_unreachable(region);
  expect_unreachable(target);
}

TEST_F(StaleKeys, MremapInPlaceKeepsThePagesThatStay) {
  ASSERT_EQ(::mremap(region.data, kSize, kPage, 0), region.data);
  ASSERT_EQ(::mremap(region.data, kPage, kSize, MREMAP_MAYMOVE), region.data);
  expect_reachable(region, 0);
  expect_unreachable(region, kPage);
}

TEST_F(StaleKeys, AfterShmdt) {
  const int id = ::shmget(IPC_PRIVATE, kSize, 0600);
  const Buffer segment = register_range(static_cast<char*>(::shmat(id, nullptr, 0)), kSize);
  ::shmctl(id, IPC_RMID, nullptr);
  ::mprotect(segment.data + kPage, kPage, PROT_READ);  // Linux now has it as three mappings.
  ASSERT_EQ(::shmdt(segment.data), 0);
  map_raw(segment.data, kSize);
  expect_unreachable(segment, 0);
  expect_unreachable(segment, kSize - kPage);
}

TEST_F(StaleKeys, DiscardedPagesAreLostUnlessTheyAreShared) {
  void* shared = ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const Buffer kept = register_range(static_cast<char*>(shared), kSize);
  for (char* start : {region.data, kept.data}) ASSERT_EQ(::madvise(start, kSize, MADV_DONTNEED), 0);
  expect_unreachable(region);
  expect_reachable(kept);
}

TEST_F(StaleKeys, AWindowOrAChangeOfAccessDoesNotBringThemBack) {
  map_over(region.data, kPage);
  ASSERT_EQ(ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kFullAccess),
            0);
  expect_unreachable(region);

  ibv_mw* window = device.own(ibv_alloc_mw(device.pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
  ibv_mw_bind bind{1, IBV_SEND_SIGNALED, {region.mr, region.slice(0, 8).addr, 8, kRemoteAccess}};
  ASSERT_EQ(ibv_bind_mw(pair.server, window, &bind), 0);
  expect_next(pair.server->send_cq, 1);
  EXPECT_EQ(write(pair.client, local, {bind.bind_info.addr, 8, window->rkey}),
            IBV_WC_REM_ACCESS_ERR);
}

TEST_F(StaleKeys, AnOnDemandRegionFollowsTheAddressSpace) {
  const Buffer follower = register_range(region.data, kSize, kFullAccess | IBV_ACCESS_ON_DEMAND);
  ::munmap(region.data, kSize);
  map_raw(region.data, kSize);
  expect_reachable(follower);
}

TEST_F(StaleKeys, NoneOfOurMappingsTakesTheHoleOfARawUnmapping) {
  constexpr size_t kHole = 32 << 20;
  const Buffer gone = device.buffer(kHole);
  ::syscall(SYS_munmap, gone.data, kHole);
  for (int i = 0; i < 8; ++i) device.cq(16'000);
  Device another;
  EXPECT_EQ(map_raw(gone.data, kHole), gone.data);
}

TEST_F(StaleKeys, NoByteLandsAfterTheCallThatReplacesTheMemory) {
  const Buffer source = device.random_buffer(kSize);
  for (int round = 0; round < 100; ++round) {
    const Buffer target = device.buffer(kSize);
    std::atomic<int> writes = 0;
    std::jthread writer([&, qp = device.pair().client] {
      const auto give_up = Clock::now() + kTimeout;
      while (Clock::now() < give_up && write(qp, source, target) == IBV_WC_SUCCESS) ++writes;
    });
    while (writes == 0) std::this_thread::yield();
    map_over(target.data, kSize);
    writer.join();
    ASSERT_EQ(target.text(), std::string(kSize, '\0'));
  }
}

TEST_F(StaleKeys, RegistrationRefusesAPageOfTheWrongProtectionAnywhere) {
  for (const size_t size : {kSize, size_t{64} << 20}) {
    char* data = device.map(size);
    ::mprotect(data + size / 2, kPage, PROT_READ);
    EXPECT_EQ(error_of(ibv_reg_mr(device.pd, data, size, unsigned{IBV_ACCESS_LOCAL_WRITE})),
              EFAULT);
    register_range(data, size, IBV_ACCESS_REMOTE_READ);
    ::mprotect(data + size / 2, kPage, PROT_NONE);
    EXPECT_EQ(error_of(ibv_reg_mr(device.pd, data, size, unsigned{IBV_ACCESS_REMOTE_READ})),
              EFAULT);
  }
}

}  // namespace
}  // namespace softrnic::verbs_test
