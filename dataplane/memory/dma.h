#pragma once

#include "dataplane/memory/key_table.h"

namespace softrnic::memory {

// An aligned word of the program's that two packets of a message share. It waits here from the
// first to the second, so that it is read or written whole. Each stream of packets has one, which
// is cleared when a message begins.
struct SplitWord {
  uintptr_t memory = 0;  // Of the bytes here.
  uint64_t address = 0;  // These two name them to the key table.
  uint32_t key = 0;
  uint8_t size = 0;
  std::array<std::byte, sizeof(uint64_t)> bytes{};
};

// Whether a packet is the last of its message.
enum class Part : uint8_t { kNotLast, kLast };

// One engine's access to a program's memory, by key. It is used under that engine's lock.
class Dma {
 public:
  // Hears of what --strict must know.
  class Watcher {
   public:
    virtual ~Watcher() = default;
    // Of each access by a peer, and of each range that the device is about to write.
    virtual void on_access(uint32_t qp, uintptr_t memory, uint64_t written,
                           bool is_remote) noexcept = 0;
    virtual void on_stale_key(uint32_t region_key, const char* cause) noexcept = 0;
  };

  explicit Dma(KeyTable& keys) : keys_(keys) {}

  void set_watcher(Watcher& watcher) noexcept { watcher_ = &watcher; }

  Refusal check(Accessor accessor, const Access& access) noexcept;

  // These copy a part of `whole`, from `offset` on. The key must allow all of it, so that a request
  // which overruns its region fails before data moves.
  Refusal read(Accessor accessor, const Access& whole, uint64_t offset, Bytes to,
               SplitWord& split) noexcept;
  Refusal write(Accessor accessor, const Access& whole, uint64_t offset, ConstBytes from, Part part,
                SplitWord& split) noexcept;

  // The same for the message that `sges` make up. The caller has checked that it is long enough.
  Refusal gather(Accessor accessor, std::span<const ibv_sge> sges, uint64_t offset, Bytes to,
                 SplitWord& split) noexcept;
  Refusal scatter(Accessor accessor, std::span<const ibv_sge> sges, uint64_t offset,
                  ConstBytes from, Part part, SplitWord& split) noexcept;

  // These are for one aligned word. The first two return the value from before.
  Result<uint64_t, Refusal> fetch_add(Accessor accessor, const Access& word,
                                      uint64_t addend) noexcept;
  Result<uint64_t, Refusal> compare_swap(Accessor accessor, const Access& word, uint64_t expected,
                                         uint64_t desired) noexcept;
  Refusal store(Accessor accessor, const Access& word, ConstBytes value) noexcept;

 private:
  // Calls use(memory), with the place of the byte at `offset`, if the key allows `whole` and the
  // pages of `size` bytes from there are still the registered ones.
  template <typename Use>
  Refusal with_memory(Accessor accessor, const Access& whole, uint64_t offset, uint64_t size,
                      Use use) noexcept;
  template <typename Change>
  Result<uint64_t, Refusal> change_word(Accessor accessor, const Access& word,
                                        Change change) noexcept;
  Refusal write_split_word(Accessor accessor, unsigned access, SplitWord& split) noexcept;

  KeyTable& keys_;
  const Region* last_local_ = nullptr;
  const Region* last_remote_ = nullptr;
  CopyInProgress copy_;
  Watcher* watcher_ = nullptr;
};

}  // namespace softrnic::memory
