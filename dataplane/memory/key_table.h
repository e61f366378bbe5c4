#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <deque>
#include <string_view>

#include "base/bytes.h"
#include "base/phrase.h"
#include "base/random.h"
#include "base/result.h"
#include "base/shuffle.h"

namespace softrnic::memory {

// A protection domain is only an identity.
enum class Domain : uint32_t { kNone = 0 };

// What a key opens: a memory region, or a window on one.
struct Region {
  enum class Kind : uint8_t { kUnused, kMemory, kWindowType1, kWindowType2 };

  Kind kind = Kind::kMemory;
  Domain domain = Domain::kNone;
  unsigned access = 0;  // IBV_ACCESS_*
  uint64_t iova = 0;    // The address that requests use for the first byte.
  uint64_t length = 0;
  uintptr_t memory = 0;  // Where that byte is in this process.

  uint32_t key = 0;
  uint32_t windows = 0;      // Of a memory region: how many are bound to it.
  Region* parent = nullptr;  // Of a window: null while it is not bound.
  uint32_t bound_qp = 0;     // Of a type 2 window.
};

struct WindowBind {
  uint32_t window_key = 0;
  uint32_t new_key = 0;
  uint32_t region_key = 0;
  unsigned access = 0;
  uint64_t address = 0;
  uint64_t length = 0;
};

// Who is asking.
struct Accessor {
  Domain domain = Domain::kNone;
  uint32_t qp = 0;
};

enum class KeyError : uint8_t {
  kNone,
  kUnknownKey,
  kWrongDomain,
  kWrongQp,
  kNoPermission,
  kOutOfBounds,
  kUnmapped,
  kWindowInUse,
};

std::string_view describe(KeyError error) noexcept;

// The memory keys of one engine, used under the engine's lock. A key is a scrambled 24-bit index
// and an 8-bit tag, and is never 0. Local and remote keys are the same.
class KeyTable {
 public:
  explicit KeyTable(uint64_t seed);

  // Gives the region its key. The reference holds until remove().
  Region& add(const Region& region);
  void remove(Region& region);
  // The old key stops working.
  void retag(Region& region) noexcept;

  // `access` is one of IBV_ACCESS_*, or 0 for a local read.
  Result<uintptr_t, KeyError> translate(Accessor accessor, uint32_t key, uint64_t address,
                                        uint64_t length, unsigned access) noexcept;

  // Why an access has just failed, in words that follow "the WRITE of 8 bytes".
  Phrase explain_failure(KeyError error) const noexcept;

  // Copies between a packet's payload and the message that `sges` make up, from `offset` on. The
  // caller has checked that the message is long enough.
  KeyError gather(Accessor accessor, std::span<const ibv_sge> sges, uint64_t offset,
                  Bytes to) noexcept;
  KeyError scatter(Accessor accessor, std::span<const ibv_sge> sges, uint64_t offset,
                   ConstBytes from) noexcept;

  KeyError bind_window(Accessor accessor, const WindowBind& bind) noexcept;
  KeyError invalidate_window(Accessor accessor, uint32_t key) noexcept;
  // Type 2 windows do not outlive the QP that they are bound to.
  void invalidate_windows_of(uint32_t qp) noexcept;

  // Hears of each access by a peer, and of each range that the device is about to write.
  using Watcher = void (*)(uint32_t qp, uintptr_t memory, uint64_t written,
                           bool is_remote) noexcept;
  void set_watcher(Watcher watcher) noexcept { watcher_ = watcher; }

 private:
  struct Attempt {
    uint32_t key = 0;
    unsigned access = 0;
    uint64_t address = 0;
    uint64_t length = 0;
  };

  uint32_t index_of(uint32_t key) const noexcept;
  Region* find_ignoring_tag(uint32_t key) noexcept;
  void unbind(Region& window) noexcept;

  Random random_;
  Shuffle<24> shuffle_;
  uint32_t salt_;  // It makes the keys that would be 0 those of an index that is never used.
  std::deque<Region> regions_;
  std::deque<uint32_t> unused_;  // Reused oldest first, so that a stale key stays wrong for long.
  Attempt last_;
  Watcher watcher_ = nullptr;
  size_t bound_type2_windows_ = 0;
};

}  // namespace softrnic::memory
