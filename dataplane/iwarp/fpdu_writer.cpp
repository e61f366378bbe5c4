#include "dataplane/iwarp/fpdu_writer.h"

#include <algorithm>

namespace softrnic::iwarp {
namespace {

// The MSS grows with the peer's window, and shrinks with the path's MTU.
constexpr uint64_t kBytesPerMssQuery = 1024 * 1024;

}  // namespace

FpduWriter::FpduWriter(Stream& stream, Shared& shared, wire::Framing framing) noexcept
    : stream_(stream), shared_(shared), framing_(framing) {
  if (framing.has_markers()) stream.keep_writes_apart();
}

bool FpduWriter::prepare() noexcept {
  if (staged() >= next_mss_query_) {
    max_ulpdu_size_ = framing_.max_ulpdu_size(stream_.mss());
    next_mss_query_ = staged() + kBytesPerMssQuery;
  }
  sends_singly_ = framing_.has_markers() || stream_.takes_single_fpdus();
  if (!buffer_) buffer_ = shared_.buffers.borrow();
  return buffer_ != nullptr;
}

Bytes FpduWriter::begin(Segment segment, uint64_t left) noexcept {
  const size_t size = std::min<uint64_t>(left, max_ulpdu_size_ - segment.header_size());
  segment.is_last = size == left;
  ulpdu_size_ = segment.header_size() + size;
  return {write_segment_header(ulpdu(), segment), size};
}

void FpduWriter::commit() noexcept {
  end_ += framing_.seal(&buffer_->bytes[end_], ulpdu_size_);
  ++fpdus_;
}

uint32_t FpduWriter::stage(RdmapOpcode opcode, ConstBytes payload) noexcept {
  Segment segment{.opcode = opcode};
  segment.msn = next_msn(segment.info().queue);
  std::ranges::copy(payload, begin(segment, payload.size()).begin());
  commit();
  return segment.msn;
}

void FpduWriter::stage_terminate(Cause cause, ConstBytes culprit) noexcept {
  ulpdu_size_ = write_terminate(ulpdu(), cause, culprit);
  commit();
}

bool FpduWriter::flush() noexcept {
  Stream::Transfer sent;
  if (begin_ < end_) {
    sent = stream_.write(std::span(buffer_->bytes).subspan(begin_, end_ - begin_));
    shared_.streams.on_sent(fpdus_ - reported_fpdus_, sent.size);
    reported_fpdus_ = fpdus_;
  }
  begin_ += sent.size;
  written_ += sent.size;
  const bool is_open = sent.status == Stream::Status::kOpen;
  if (begin_ == end_ || !is_open) {
    begin_ = end_ = 0;
    shared_.buffers.give_back(std::move(buffer_));
  }
  return is_open;
}

}  // namespace softrnic::iwarp
