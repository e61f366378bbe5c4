#pragma once

#include <optional>
#include <vector>

#include "dataplane/link/ring/fabric_memory.h"

namespace softrnic::link {

// A piece of a ring: a whole bulk slab, or a part of a basic slab that holds the largest packet.
struct Chunk {
  static constexpr size_t kSmallSize = kSlabSize / 15 / kCacheLine * kCacheLine;

  Line line = 0;
  std::byte* data = nullptr;
  size_t size = 0;

  bool is_large() const noexcept { return size == kSlabSize; }
};

// The chunks that one slot has taken for the rings that it writes. One thread at a time uses it.
class ChunkPool {
 public:
  ChunkPool(const FabricMemory& memory, Slot owner) noexcept : memory_(memory), owner_(owner) {}

  std::optional<Chunk> take_small();
  // After it has found the fabric without bulk slabs, it looks again only after end_shortage().
  std::optional<Chunk> take_large();
  void give_back(const Chunk& chunk) { (chunk.is_large() ? large_ : small_).push_back(chunk); }

  bool has_shortage() const noexcept { return has_shortage_; }
  void end_shortage() noexcept { has_shortage_ = false; }

  // Returns to the fabric each slab of which no chunk is in a ring.
  void trim();
  bool holds_slabs() const noexcept { return slabs_ > 0; }

 private:
  const FabricMemory& memory_;
  Slot owner_;
  std::vector<Chunk> small_;  // Both are stacks, so that the chunk in the cache is used first.
  std::vector<Chunk> large_;
  size_t slabs_ = 0;
  bool has_shortage_ = false;
};

}  // namespace softrnic::link
