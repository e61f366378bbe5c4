#pragma once

#include "dataplane/iwarp/shared.h"
#include "dataplane/wire/mpa.h"

namespace softrnic::iwarp {

// Finds the FPDUs in a stream, however it was cut. It gives out only whole and checked ones.
class FpduReader {
 public:
  FpduReader(Stream& stream, BufferPool& buffers, wire::Framing framing) noexcept
      : stream_(stream), buffers_(buffers), framing_(framing) {}

  // Reads once. The ULPDUs from before are lost.
  Stream::Transfer fill() noexcept;

  bool has_fpdu() noexcept {
    next_size_ = is_empty() ? 0 : framing_.measure(unread());
    return next_size_ != 0;
  }
  // The ULPDU of the FPDU that has_fpdu() found.
  Result<ConstBytes, wire::Cause> take() noexcept {
    const Bytes fpdu = unread().first(next_size_);
    begin_ += next_size_;
    return framing_.open(fpdu);
  }

  bool is_empty() const noexcept { return begin_ == end_; }
  void discard() noexcept { begin_ = end_; }
  // Gives the buffer back, unless it holds part of an FPDU.
  void rest() noexcept;

 private:
  Bytes unread() const noexcept { return std::span(buffer_->bytes).subspan(begin_, end_ - begin_); }

  Stream& stream_;
  BufferPool& buffers_;
  wire::Framing framing_;
  BufferPool::Buffer buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  size_t next_size_ = 0;
};

}  // namespace softrnic::iwarp
