#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/bytes.h"
#include "dataplane/wire/path.h"

namespace softrnic::link {

// Packets from one slot to another, in shared memory. All zeros is an empty ring.
//
// A record starts on a cache line, with a stamp that is zero until the record is whole. So the
// reader polls the data itself, and a short packet costs it one cache miss. There is no shared
// tail: a new writer finds it by walking from the head, and a killed writer leaves nothing torn.
struct Ring {
  static constexpr size_t kCapacity = 512 * 1024;

  // The reader's.
  alignas(kCacheLine) std::atomic<uint64_t> head;
  alignas(kCacheLine) wire::Path path;  // Of the last record. Only a change is written down.

  alignas(kCacheLine) std::atomic<bool> is_watched;  // The reader polls this ring unasked.
  std::atomic<bool> writer_is_waiting;

  alignas(4096) std::array<std::byte, kCapacity> records;
};

class RingWriter {
 public:
  RingWriter() = default;
  explicit RingWriter(Ring& ring) noexcept;

  // Null if the ring is full. The reader will then see `writer_is_waiting` when it makes room.
  std::byte* reserve(const wire::Path& path, size_t size) noexcept;
  // Short records are shown together, by publish() at the latest: a reader that is close behind
  // would take each line from the writer while it is being written.
  void commit() noexcept;
  void publish() noexcept;
  bool has_unread() const noexcept { return ring_->head.load() != tail_; }

 private:
  bool has_room(size_t size) noexcept;
  void append(uint32_t stamp) noexcept;

  Ring* ring_ = nullptr;
  uint64_t tail_ = 0;
  uint64_t known_head_ = 0;
  uint64_t hidden_from_ = 0;
  uint32_t withheld_stamp_ = 0;  // Of the record there, which hides the later ones.
  uint32_t reserved_stamp_ = 0;
  wire::Path path_;
  bool reader_knows_path_ = false;
};

// Takes packets from a ring. Their memory is given back by finish().
class RingReader {
 public:
  explicit RingReader(Ring& ring) noexcept
      : ring_(ring), position_(ring.head.load(std::memory_order_relaxed)) {}

  // Empty if there is no packet. Its path is in the ring.
  ConstBytes next() noexcept;
  // Returns true if the writer waits for the room that this has made.
  bool finish() noexcept;

 private:
  Ring& ring_;
  uint64_t position_;
};

bool is_empty(Ring& ring) noexcept;

}  // namespace softrnic::link
