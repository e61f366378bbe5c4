#include "dataplane/link/ring/ring.h"

#include <utility>

#include "dataplane/wire/transport_headers.h"

namespace softrnic::link {
namespace {

// A stamp is the size of the packet and these flags.
constexpr uint32_t kSizeMask = 0xffff;
constexpr uint32_t kHasPath = 1U << 16;
constexpr uint32_t kSkipsToStart = 1U << 17;

// An ACK must leave before its receive completes, even if the writer's own data has filled the
// ring.
constexpr size_t kAckSize = sizeof(wire::Bth) + sizeof(wire::Aeth);
constexpr size_t kRoomForAcks = 4096;

// Each line was last in the reader's cache, and takes as long to fetch as a few packets to make.
constexpr size_t kLookAhead = 8 * kCacheLine;

constexpr size_t kMostHidden = 2048;

std::byte* record_at(Ring& ring, uint64_t position) {
  return &ring.records[position % Ring::kCapacity];
}

std::atomic_ref<uint32_t> stamp_at(Ring& ring, uint64_t position) {
  return std::atomic_ref(*reinterpret_cast<uint32_t*>(record_at(ring, position)));
}

size_t packet_offset(uint32_t stamp) {
  return sizeof stamp + ((stamp & kHasPath) != 0 ? sizeof(wire::Path) : 0);
}

size_t room_before_end(uint64_t position) { return Ring::kCapacity - position % Ring::kCapacity; }

size_t record_size(uint32_t stamp) {
  return round_up(packet_offset(stamp) + (stamp & kSizeMask), kCacheLine);
}

bool is_skip(uint32_t stamp, uint64_t position) {
  return (stamp & kSkipsToStart) != 0 || record_size(stamp) > room_before_end(position);
}

uint64_t after(uint32_t stamp, uint64_t position) {
  return position + (is_skip(stamp, position) ? room_before_end(position) : record_size(stamp));
}

}  // namespace

RingWriter::RingWriter(Ring& ring) noexcept
    : ring_(&ring), tail_(ring.head.load()), known_head_(tail_) {
  while (const uint32_t stamp = stamp_at(ring, tail_).load()) tail_ = after(stamp, tail_);
}

std::byte* RingWriter::reserve(const wire::Path& path, size_t size) noexcept {
  if (std::memcmp(&path, &path_, sizeof path) != 0) {
    path_ = path;
    reader_knows_path_ = false;
  }
  reserved_stamp_ = static_cast<uint32_t>(size) | (reader_knows_path_ ? 0 : kHasPath);
  const bool wraps = is_skip(reserved_stamp_, tail_);
  const size_t spared = size > kAckSize ? kRoomForAcks : 0;
  if (!has_room(record_size(reserved_stamp_) + (wraps ? room_before_end(tail_) : 0) + spared))
    return nullptr;
  if (wraps) append(kSkipsToStart);

  std::byte* record = record_at(*ring_, tail_);
  if (!reader_knows_path_) store(record + sizeof reserved_stamp_, path);
  return record + packet_offset(reserved_stamp_);
}

void RingWriter::commit() noexcept {
  append(reserved_stamp_);
  reader_knows_path_ = true;
  if (tail_ - hidden_from_ >= kMostHidden) publish();
}

void RingWriter::publish() noexcept {
  if (withheld_stamp_ == 0) return;
  stamp_at(*ring_, hidden_from_)
      .store(std::exchange(withheld_stamp_, 0), std::memory_order_release);
}

// The line after the record is needed too, for the zero stamp that ends the ring's contents.
bool RingWriter::has_room(size_t size) noexcept {
  const auto fits = [&] { return tail_ + size - known_head_ < Ring::kCapacity; };
  if (fits()) return true;
  known_head_ = ring_->head.load(std::memory_order_acquire);
  if (fits()) return true;
  if (!ring_->writer_is_waiting.load()) ring_->writer_is_waiting = true;
  known_head_ = ring_->head.load();
  return fits();
}

void RingWriter::append(uint32_t stamp) noexcept {
  const uint64_t next = after(stamp, tail_);
  stamp_at(*ring_, next).store(0, std::memory_order_relaxed);
  if (withheld_stamp_ == 0) {
    withheld_stamp_ = stamp;
    hidden_from_ = tail_;
  } else {
    stamp_at(*ring_, tail_).store(stamp, std::memory_order_relaxed);
  }
  tail_ = next;
  __builtin_prefetch(record_at(*ring_, next + kLookAhead), 1);
}

ConstBytes RingReader::next() noexcept {
  while (const uint32_t stamp = stamp_at(ring_, position_).load(std::memory_order_acquire)) {
    const std::byte* record = record_at(ring_, position_);
    const bool skips = is_skip(stamp, position_);
    position_ = after(stamp, position_);
    if (skips) continue;
    if ((stamp & kHasPath) != 0) ring_.path = load<wire::Path>(record + sizeof stamp);
    return {record + packet_offset(stamp), stamp & kSizeMask};
  }
  return {};
}

bool RingReader::finish() noexcept {
  if (position_ == ring_.head.load(std::memory_order_relaxed)) return false;
  ring_.head = position_;
  return ring_.writer_is_waiting.load() && ring_.writer_is_waiting.exchange(false);
}

bool is_empty(Ring& ring) noexcept { return stamp_at(ring, ring.head.load()).load() == 0; }

}  // namespace softrnic::link
