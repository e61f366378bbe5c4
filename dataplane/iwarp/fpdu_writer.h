#pragma once

#include "dataplane/iwarp/fault.h"
#include "dataplane/iwarp/shared.h"
#include "dataplane/wire/mpa.h"

namespace softrnic::iwarp {

// Stages FPDUs in a buffer, and hands them to the stream in one write. The CRC is made of the
// staged copy, so it stays right even if the program changes its memory meanwhile.
//
// FPDUs with markers vary in size, so each gets a TCP segment of its own: a peer that asks for
// markers wants its segments to start with a header (RFC 5044, 5.1).
class FpduWriter {
 public:
  FpduWriter(Stream& stream, Shared& shared, wire::Framing framing) noexcept;

  // Comes before staging. False if memory has run out.
  [[nodiscard]] bool prepare() noexcept;
  bool has_room() const noexcept { return sends_singly_ ? is_empty() : end_ < kBatchSize; }
  bool is_empty() const noexcept { return end_ == 0; }

  // The MSN for a new message.
  uint32_t next_msn(wire::DdpQueue queue) noexcept { return ++msns_[static_cast<size_t>(queue)]; }

  // Begins a segment with as many of the message's `left` bytes as fit, and returns their place.
  // It counts only if commit() follows.
  Bytes begin(Segment segment, uint64_t left) noexcept;
  void commit() noexcept;
  // A whole message in one segment. Returns its MSN.
  uint32_t stage(RdmapOpcode opcode, ConstBytes payload) noexcept;
  // There is always room for this.
  void stage_terminate(Cause cause, ConstBytes culprit) noexcept;

  // Writes what the stream takes. False if it is broken, and then the rest is dropped.
  bool flush() noexcept;

  // Positions in the stream, and the number of FPDUs staged so far.
  uint64_t staged() const noexcept { return framing_.position(); }
  uint64_t written() const noexcept { return written_; }
  uint64_t fpdus() const noexcept { return fpdus_; }

 private:
  static constexpr size_t kBatchSize = 128 * 1024;
  static_assert(kBatchSize + wire::kMaxFpduSize + 2 * wire::kMaxTerminateSize <=
                BufferPool::kBufferSize);

  std::byte* ulpdu() const noexcept { return &buffer_->bytes[end_ + wire::kUlpduOffset]; }

  Stream& stream_;
  Shared& shared_;
  wire::Framing framing_;
  std::array<uint32_t, wire::kDdpQueues> msns_{};
  bool sends_singly_ = false;
  size_t max_ulpdu_size_ = 0;
  uint64_t next_mss_query_ = 0;

  BufferPool::Buffer buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t ulpdu_size_ = 0;
  uint64_t written_ = 0;
  uint64_t fpdus_ = 0;
  uint64_t reported_fpdus_ = 0;
};

}  // namespace softrnic::iwarp
