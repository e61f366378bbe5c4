#include "provider/runtime/unmapping.h"

#include <sys/shm.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/keep_errno.h"
#include "dataplane/memory/address_space.h"
#include "dataplane/memory/user_memory.h"
#include "provider/runtime/memory_map.h"

// The end of the main heap, which glibc keeps for sbrk().
extern "C" void* __curbrk;  // NOLINT(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

namespace softrnic::provider::unmapping {
namespace {

// glibc's own records lie outside the blocks that sanitizers know, and change under its locks.
template <typename T>
__attribute__((no_sanitize("address", "thread"))) T peek(uintptr_t address) {
  return *reinterpret_cast<const volatile T*>(address);
}

constexpr uintptr_t kUsualThreadHeapSize = 64 << 20;

// The two words before each of glibc's blocks.
class BlockHeader {
 public:
  explicit BlockHeader(void* block)
      : start_(reinterpret_cast<uintptr_t>(block) - 2 * sizeof(size_t)),
        size_and_flags_(peek<size_t>(start_ + sizeof(size_t))) {}

  bool has_own_mapping() const { return (size_and_flags_ & 2) != 0; }
  bool is_in_thread_heap() const { return (size_and_flags_ & 4) != 0; }
  uintptr_t start() const { return start_; }
  uintptr_t end() const { return start_ + (size_and_flags_ & ~size_t{7}); }
  uintptr_t mapping_start() const { return start_ - peek<size_t>(start_); }

 private:
  uintptr_t start_;
  size_t size_and_flags_;
};

// A thread's heap is aligned to its greatest size. That is four huge pages if glibc is told to use
// those, where 2 means the default size.
uintptr_t find_thread_heap_size() noexcept {
  constexpr const char* kTunable = "glibc.malloc.hugetlb=";
  const char* tunables = std::getenv("GLIBC_TUNABLES");
  const char* setting = tunables != nullptr ? std::strstr(tunables, kTunable) : nullptr;
  const uintptr_t value =
      setting != nullptr ? std::strtoul(setting + std::strlen(kTunable), nullptr, 0) : 0;
  if (value < 2) return kUsualThreadHeapSize;
  const uintptr_t page = ::getpagesize();
  return 4 * (value == 2 ? page * (page / sizeof(void*)) : value);
}
const uintptr_t thread_heap_size = find_thread_heap_size();

// Notes where a heap ends, and later ends the registrations of what it has shrunk by. By then
// another thread may have got those addresses and registered them, so newer ones are spared.
class HeapWatch {
 public:
  // Without a block, it watches the main heap.
  explicit HeapWatch(const char* cause, const BlockHeader* block = nullptr) : cause_(cause) {
    if (block != nullptr && block->is_in_thread_heap()) {
      heap_ = block->start() & -thread_heap_size;
      is_sure_to_stay_ =
          thread_heap_size == kUsualThreadHeapSize && peek<uintptr_t>(heap_ + kPreviousOffset) == 0;
    }
    end_ = current_end();
  }
  HeapWatch(const HeapWatch&) = delete;
  HeapWatch& operator=(const HeapWatch&) = delete;
  ~HeapWatch() {
    const uintptr_t end = current_end();
    if (end >= end_) return;
    memory::end_backing(end, end_ - end, cause_, newest_);
    if (end == heap_) look_for_holes(cause_);  // Empty heaps below it have gone with it.
  }

 private:
  // A thread's heap starts with its arena, the heap before it, and its size. Any but the arena's
  // first may be unmapped whole.
  static constexpr size_t kPreviousOffset = sizeof(void*);
  static constexpr size_t kSizeOffset = 2 * sizeof(void*);

  uintptr_t current_end() const {
    if (heap_ == 0) return peek<uintptr_t>(reinterpret_cast<uintptr_t>(&__curbrk));
    if (is_sure_to_stay_) return heap_ + peek<size_t>(heap_ + kSizeOffset);
    size_t size = 0;
    const Bytes word = std::as_writable_bytes(std::span(&size, 1));
    return heap_ + (memory::read_user_memory(word, heap_ + kSizeOffset) ? size : 0);
  }

  const char* cause_;
  uint64_t newest_ = memory::newest_backing;
  uintptr_t heap_ = 0;
  bool is_sure_to_stay_ = true;
  uintptr_t end_ = 0;
};

void end_range(uintptr_t start, uintptr_t end, const char* cause) {
  if (start < end) memory::end_backing(start, end - start, cause);
}

}  // namespace

void before_discard(uintptr_t start, size_t size) {
  if (!memory::overlaps_backing(start, size)) return;
  const KeepErrno keep_errno;
  MemoryMap map(start, size);
  if (!map) end_range(start, start + size, "madvise");
  for (MappedRange range; map.next(range);) {
    if (!range.is_shared) end_range(range.start, range.end, "madvise");
  }
}

// mprotect() and ibv_fork_init() split a segment into mappings that follow one another.
void before_shmdt(uintptr_t start) {
  const KeepErrno keep_errno;
  MemoryMap map(start, UINTPTR_MAX - start);
  MappedRange first;
  if (!map.next(first) || first.start != start || !first.is_shared || first.offset != 0) return;
  end_range(first.start, first.end, "shmdt");
  for (MappedRange next; map.next(next) && next.inode == first.inode && next.is_shared &&
                         next.offset == next.start - start;) {
    end_range(next.start, next.end, "shmdt");
  }
}

void look_for_holes(const char* cause) {
  const uint64_t newest = memory::newest_backing;
  const KeepErrno keep_errno;
  MemoryMap map(0, UINTPTR_MAX);
  uintptr_t gap = 0;
  for (MappedRange range; map.next(range); gap = range.end) {
    if (gap < range.start) memory::end_backing(gap, range.start - gap, cause, newest);
  }
}

void after_allocation(void* block) {
  const BlockHeader header(block);
  if (header.has_own_mapping()) end_range(header.mapping_start(), header.end(), "an unmapping");
}

void free(const SoftrnicAllocator& glibc, void* block) {
  const BlockHeader header(block);
  if (header.has_own_mapping()) {
    end_range(header.mapping_start(), header.end(), "free");
    return glibc.free(block);
  }
  const HeapWatch watch("free", &header);
  glibc.free(block);
}

void* realloc(const SoftrnicAllocator& glibc, void* block, size_t size) {
  const BlockHeader header(block);
  if (!header.has_own_mapping()) {
    const HeapWatch watch("realloc", &header);
    void* result = glibc.realloc(block, size);
    if (result != nullptr) after_allocation(result);
    return result;
  }
  const auto start = reinterpret_cast<uintptr_t>(block);
  const size_t room = header.end() - start;
  // glibc adds a word to the size, and then moves the block unless its last page has room.
  if (size > 0 && size <= room - sizeof(size_t)) {
    end_range(start + size + sizeof(size_t), header.end(), "realloc");
    return glibc.realloc(block, size);
  }
  if (!memory::overlaps_backing(start, room)) return glibc.realloc(block, size);
  // Its keys must end before the block's address is free, and only a copy makes that moment known.
  void* moved = size > 0 ? std::malloc(size) : nullptr;
  if (size > 0 && moved == nullptr) return nullptr;
  if (size > 0) std::memcpy(moved, block, std::min(size, room));
  end_range(header.mapping_start(), header.end(), "realloc");
  glibc.free(block);
  return moved;
}

int trim(const SoftrnicAllocator& glibc, size_t padding) {
  const HeapWatch watch("malloc_trim");
  return glibc.trim(padding);
}

}  // namespace softrnic::provider::unmapping
