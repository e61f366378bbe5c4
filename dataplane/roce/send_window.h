#pragma once

#include <algorithm>
#include <cstdint>

namespace softrnic::roce {

// How many packets a requester may have unacknowledged. Go-back-N resends a whole window for every
// loss, so on a wire the window halves with each one and grows back as TCP's does.
class SendWindow {
 public:
  // The loopback loses nothing, and pushes back by itself when it is full.
  static SendWindow lossless() noexcept { return {kLossless, kLossless}; }
  static SendWindow for_wire(uint32_t mtu) noexcept {
    constexpr uint32_t kMaxBytes = 384 * 1024;  // What a receiver's ring or socket can hold.
    return {kInitial, std::min(kMaxBytes / mtu, 512U)};
  }

  uint32_t packets() const noexcept { return is_probing_ ? 1 : size_; }

  // Nothing paces the responses to a READ request, so a long READ is asked for in parts.
  uint32_t packets_per_read() const noexcept {
    if (limit_ == kLossless) return 1U << 16;
    return threshold_ < limit_ ? std::min(size_, kLongestRead) : kLongestRead;
  }

  void on_acknowledged(uint32_t packets) noexcept {
    is_probing_ = false;
    if (size_ == limit_) return;
    if (size_ < threshold_) {
      size_ = std::min(size_ + packets, threshold_);
      return;
    }
    credit_ += packets;
    if (credit_ >= size_) {
      credit_ = 0;
      ++size_;
    }
  }

  // Silence may only mean that the peer was off its core. One packet finds out, at no other cost.
  void probe() noexcept { is_probing_ = true; }
  bool is_probing() const noexcept { return is_probing_; }

  void on_loss() noexcept {
    is_probing_ = false;
    if (limit_ != kLossless) threshold_ = size_ = std::max(size_ / 2, kSmallest);
  }

 private:
  static constexpr uint32_t kSmallest = 8;
  static constexpr uint32_t kLongestRead = 64;
  static constexpr uint32_t kInitial = 32;
  static constexpr uint32_t kLossless = 1U << 20;  // Well inside half of the PSN space.

  SendWindow(uint32_t size, uint32_t limit) noexcept
      : size_(size), threshold_(limit), limit_(limit) {}

  uint32_t size_;
  uint32_t threshold_;
  uint32_t limit_;
  uint32_t credit_ = 0;
  bool is_probing_ = false;
};

}  // namespace softrnic::roce
