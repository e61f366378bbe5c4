#include "dataplane/link/ring/chunk_pool.h"

#include <algorithm>

namespace softrnic::link {
namespace {

constexpr size_t kSmallPerSlab = kSlabSize / Chunk::kSmallSize;

Chunk pop(std::vector<Chunk>& chunks) {
  const Chunk last = chunks.back();
  chunks.pop_back();
  return last;
}

}  // namespace

std::optional<Chunk> ChunkPool::take_small() {
  if (small_.empty()) {
    const Line slab = memory_.take_slab(owner_, FabricMemory::SlabKind::kBasic);
    if (slab == 0) return std::nullopt;
    ++slabs_;
    for (size_t index = kSmallPerSlab; index-- > 0;) {
      const Line line = slab + index * Chunk::kSmallSize / kCacheLine;
      small_.push_back({line, memory_.at(line), Chunk::kSmallSize});
    }
  }
  return pop(small_);
}

std::optional<Chunk> ChunkPool::take_large() {
  if (!large_.empty()) return pop(large_);
  const Line slab = has_shortage_ ? 0 : memory_.take_slab(owner_, FabricMemory::SlabKind::kBulk);
  has_shortage_ = slab == 0;
  if (has_shortage_) return std::nullopt;
  ++slabs_;
  return Chunk{slab, memory_.at(slab), kSlabSize};
}

void ChunkPool::trim() {
  for (; !large_.empty(); --slabs_) memory_.free_slab(pop(large_).line);

  std::ranges::sort(small_, std::greater(), &Chunk::line);
  std::vector<Chunk> kept;
  for (auto first = small_.begin(); first != small_.end();) {
    const Line slab = first->line / kLinesPerSlab * kLinesPerSlab;
    const auto last = std::ranges::find_if(first, small_.end(),
                                           [=](const Chunk& chunk) { return chunk.line < slab; });
    if (static_cast<size_t>(last - first) == kSmallPerSlab) {
      memory_.free_slab(slab);
      --slabs_;
    } else {
      kept.insert(kept.end(), first, last);
    }
    first = last;
  }
  small_ = std::move(kept);
}

}  // namespace softrnic::link
