// Keys of memory that malloc gives back to Linux.

#include <dlfcn.h>
#include <malloc.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <thread>
#include <utility>

#include "tests/verbs/bench.h"

namespace softrnic::verbs_test {
namespace {

constexpr size_t kLarge = 16 << 20;

class Allocator : public testing::Test {
 protected:
  // Only addresses are kept, since the memory is about to be freed.
  ibv_sge register_block(void* block, size_t size) {
    const ibv_mr* mr = device.own(ibv_reg_mr(device.pd, block, size, kFullAccess), ibv_dereg_mr);
    return {reinterpret_cast<uintptr_t>(block), static_cast<uint32_t>(size), mr->rkey};
  }
  // The QPs are made beforehand, so that nothing is allocated above the block.
  ibv_wc_status write_at(const ibv_sge& block, size_t offset) {
    return write(pairs.at(used++).client, local, {block.addr + offset, 8, block.lkey});
  }
  // Returns the block, after it has been freed and its addresses have been given out again.
  ibv_sge free_top_of_heap() {
    std::array<void*, 64> blocks{};
    for (void*& block : blocks) block = std::malloc(kHeapBlock);
    std::free(std::exchange(blocks.front(), nullptr));  // Room for the MR, below the top.
    const ibv_sge top = register_block(blocks.back(), kHeapBlock);
    for (void* block : blocks) std::free(block);
    for (void*& block : blocks) block = std::malloc(kHeapBlock);
    reused.assign(blocks.begin(), blocks.end());
    return top;
  }
  void TearDown() override {
    for (void* block : reused) std::free(block);
  }

  static constexpr size_t kHeapBlock = 100'000;
  Device device;
  Buffer local = device.buffer(8);
  std::array<Pair, 2> pairs{device.pair(), device.pair()};
  size_t used = 0;
  std::vector<void*> reused;
};

TEST_F(Allocator, FreeEndsTheKeysOfALargeBlock) {
  void* block = std::malloc(4 * kLarge);
  const ibv_sge range = register_block(block, kLarge);
  std::free(block);
  reused.push_back(std::malloc(4 * kLarge));
  EXPECT_EQ(write_at(range, kPage), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Allocator, ReallocKeepsTheKeysOfWhatStaysInPlace) {
  void* block = std::malloc(4 * kLarge);
  const ibv_sge range = register_block(block, 4 * kLarge);
  reused.push_back(std::realloc(block, kLarge));
  EXPECT_EQ(write_at(range, kLarge - 8), IBV_WC_SUCCESS);
  reused.push_back(std::malloc(2 * kLarge + kLarge / 2));
  EXPECT_EQ(write_at(range, 3 * kLarge), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Allocator, ReallocEndsTheKeysOfABlockThatGrows) {
  void* block = std::memset(std::malloc(4 * kLarge), 'a', kLarge);
  const ibv_sge range = register_block(block, kLarge);
  reused = {std::realloc(block, 8 * kLarge), std::malloc(4 * kLarge)};
  EXPECT_EQ(static_cast<char*>(reused[0])[kLarge - 1], 'a');
  EXPECT_EQ(write_at(range, kPage), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Allocator, AHeapThatShrinksTakesItsKeysAlong) {
  ::mallopt(M_TRIM_THRESHOLD, 128 << 10);
  EXPECT_EQ(write_at(free_top_of_heap(), 2 * kPage), IBV_WC_REM_ACCESS_ERR);
  ibv_sge of_thread{};
  TearDown();
  std::thread([&] { of_thread = free_top_of_heap(); }).join();
  EXPECT_EQ(write_at(of_thread, 2 * kPage), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Allocator, AllHeapsThatOneFreeUnmapsTakeTheirKeysAlong) {
  ::mallopt(M_MMAP_THRESHOLD, 2 * kLarge);
  std::array<void*, 6> blocks{};  // Two fit each heap of a thread.
  ibv_sge in_middle_heap{};
  const auto allocate = [&] {
    for (void*& block : blocks) block = std::malloc(2 * kLarge - (4 << 20));
  };
  std::thread(allocate).join();
  in_middle_heap = register_block(blocks[3], kLarge);
  for (void* block : blocks) std::free(block);
  std::thread(allocate).join();
  reused.assign(blocks.begin(), blocks.end());
  EXPECT_EQ(write_at(in_middle_heap, kPage), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Allocator, SbrkEndsTheKeysOfWhatItGivesBack) {
  constexpr intptr_t kSize = 16 * kPage;
  const ibv_sge range = register_block(::sbrk(kSize), kSize);
  ::sbrk(-kSize);
  ::sbrk(kSize);
  EXPECT_EQ(write_at(range, 2 * kPage), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Allocator, KeysEndWhenMallocReusesWhatWasUnmappedUnseen) {
  const ibv_sge range = register_block(device.map(4 * kLarge), 4 * kLarge);
  ::syscall(SYS_munmap, range.addr, range.length);
  reused.push_back(std::malloc(4 * kLarge - kPage));
  EXPECT_EQ(write_at(range, 2 * kLarge), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Allocator, KeysEndWithTheStackOfAJoinedThread) {
  ibv_sge range{};
  std::function<void()> body = [&] {
    std::array<char, 4 * kPage> on_stack{};
    range = register_block(on_stack.data(), on_stack.size());
  };
  const auto run_on_large_stack = [&] {
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstacksize(&attributes, 4 * kLarge);  // Too large for glibc to keep.
    pthread_t thread{};
    const auto run = [](void* call) -> void* {
      return (*static_cast<decltype(body)*>(call))(), nullptr;
    };
    ::pthread_create(&thread, &attributes, run, &body);
    ::pthread_join(thread, nullptr);
  };
  run_on_large_stack();
  body = [&] { EXPECT_EQ(write_at(range, kPage), IBV_WC_REM_ACCESS_ERR); };
  run_on_large_stack();
}

// Registration caches patch the functions that they find this way.
TEST_F(Allocator, DlsymFindsTheMemoryCallsOfLibcItself) {
  void* libc = ::dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  for (const char* name : {"mmap", "munmap", "mremap", "madvise", "shmat", "shmdt", "brk", "sbrk"})
    EXPECT_EQ(::dlsym(RTLD_DEFAULT, name), ::dlsym(libc, name)) << name;
}

}  // namespace
}  // namespace softrnic::verbs_test
