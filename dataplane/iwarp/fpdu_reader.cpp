#include "dataplane/iwarp/fpdu_reader.h"

#include "base/log.h"

namespace softrnic::iwarp {
namespace {

constexpr size_t kCheapToMove = 2048;
static_assert(wire::kMaxFpduSize <= BufferPool::kBufferSize / 2);

}  // namespace

Stream::Transfer FpduReader::fill() noexcept {
  if (!buffer_) buffer_ = buffers_.borrow();
  if (!buffer_) {
    log::error("there is no memory for a stream's input");
    return {0, Stream::Status::kBroken};
  }
  // A large part of an FPDU stays where it is for as long as there is room after it.
  const Bytes rest = unread();
  if (begin_ > 0 && (rest.size() <= kCheapToMove || end_ > BufferPool::kBufferSize / 2)) {
    std::memmove(buffer_->bytes.data(), rest.data(), rest.size());
    begin_ = 0;
    end_ = rest.size();
  }
  const Stream::Transfer received = stream_.read(std::span(buffer_->bytes).subspan(end_));
  end_ += received.size;
  return received;
}

void FpduReader::rest() noexcept {
  if (!is_empty()) return;
  begin_ = end_ = 0;
  buffers_.give_back(std::move(buffer_));
}

}  // namespace softrnic::iwarp
