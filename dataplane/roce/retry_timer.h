#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/time.h"
#include "dataplane/wire/numbers.h"

namespace softrnic::roce {

// The time until a peer answers. It rises at once and falls slowly, because a peer that is software
// stalls now and then.
class RoundTrip {
 public:
  Duration estimate() const noexcept { return estimate_; }
  Instant measured_at() const noexcept { return measured_at_; }
  void add(Duration sample, Instant now) noexcept {
    estimate_ = std::max(sample, (estimate_ * 7 + sample) / 8);
    measured_at_ = now;
  }

 private:
  Duration estimate_ = 10ms;
  Instant measured_at_;
};

// When a requester that hears nothing should send again.
//
// The transport timer of IBTA vol. 1, 9.7.6.1.3 is often half a second, and would be the price of
// every lost last packet. So on a wire, probes go out first, after a few round trips. They use up
// no retry, and to the peer they are ordinary retransmissions.
class RetryTimer {
 public:
  enum class Expiry : uint8_t { kNone, kProbe, kTimeout };

  explicit RetryTimer(bool probes) noexcept : probes_(probes) {}

  // All QPs towards one peer learn its round trip together.
  void share_round_trip(RoundTrip& of_peer) noexcept { of_peer_ = &of_peer; }

  Instant deadline() const noexcept { return std::min(timeout_at_, probe_at_); }
  bool is_running() const noexcept { return started_at_ != kNever; }
  Instant started_at() const noexcept { return started_at_; }

  // `exponent` is the QP's timeout attribute, where 0 means never.
  void restart(Instant now, uint8_t exponent) noexcept {
    started_at_ = now;
    postponement_ = {};
    timeout_at_ = exponent == 0 ? kNever : now + std::max(wire::decode_timeout(exponent), kFloor);
    probe_at_ = probes_ && exponent != 0 ? now + probe_interval() : kNever;
  }
  void stop() noexcept { started_at_ = timeout_at_ = probe_at_ = kNever; }

  // For a timeout that is not to count yet. It comes again soon, and then less and less often.
  void postpone(Instant now) noexcept {
    if (now < timeout_at_) return;
    postponement_ = std::clamp<Duration>(2 * postponement_, 2ms, 500ms);
    timeout_at_ = now + postponement_;
  }

  // For a requester whose last retransmission has yet to leave.
  void hold(Instant now) noexcept {
    timeout_at_ = std::max(timeout_at_, now + 1ms);
    probe_at_ = std::max(probe_at_, now + probe_interval());
  }

  Expiry check(Instant now) noexcept {
    if (now >= timeout_at_) return Expiry::kTimeout;
    if (now < probe_at_) return Expiry::kNone;
    backoff_ = std::min(backoff_ + 1, kMaxBackoff);
    probed_at_ = now;
    probe_at_ = now + probe_interval();
    return Expiry::kProbe;
  }

  // One packet at a time is timed, and never one that was sent twice (Karn's rule).
  void on_first_transmission(uint64_t packet, Instant now) noexcept {
    if (timed_since_ != kNever) return;
    timed_packet_ = packet;
    timed_since_ = now;
  }
  void on_retransmission() noexcept { timed_since_ = kNever; }
  void on_acknowledged(uint64_t end_packet, Instant now) noexcept {
    if (timed_since_ != kNever && end_packet > timed_packet_)
      round_trip().add(now - std::exchange(timed_since_, kNever), now);
    if (round_trip().measured_at() > probed_at_) backoff_ = 0;  // Perhaps by another QP.
  }

 private:
  // A peer that is software can be off its core for this long, so shorter timeouts are rounded up.
  static constexpr Duration kFloor = 8ms;
  static constexpr unsigned kMaxBackoff = 12;

  RoundTrip& round_trip() noexcept { return of_peer_ != nullptr ? *of_peer_ : own_; }
  Duration probe_interval() noexcept {
    return (2 * round_trip().estimate() + 1ms) * (1 << backoff_);
  }

  bool probes_;
  unsigned backoff_ = 0;
  Instant started_at_ = kNever;
  Instant timeout_at_ = kNever;
  Instant probe_at_ = kNever;
  Instant probed_at_;
  Duration postponement_{};
  RoundTrip own_;
  RoundTrip* of_peer_ = nullptr;
  uint64_t timed_packet_ = 0;
  Instant timed_since_ = kNever;
};

}  // namespace softrnic::roce
