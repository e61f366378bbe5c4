#pragma once

#include "base/time.h"

namespace softrnic::roce {

// The sender's half of DCQCN (Zhu et al., SIGCOMM 2015): a congestion notice cuts a QP's rate, by
// more if they come often, and the rate then climbs back.
//
// There is no line rate to start from, so a QP has no limit until its first notice, and is then cut
// from the rate that it had reached. Rates are in packets per second. The paper's timers of 55 us
// are longer here, as a round trip through software is.
class Pacer {
 public:
  // How many of `wanted` packets may leave now.
  unsigned allowance(unsigned wanted, Instant now) noexcept {
    return is_limiting_ ? limited_allowance(wanted, now) : wanted;
  }
  void on_sent(unsigned packets, Instant now) noexcept;
  void on_notice(Instant now) noexcept;

  // For a QP that has used up its allowance and has more to send.
  void pause(Instant now) noexcept;
  Instant deadline() const noexcept { return resumes_at_; }
  void on_deadline(Instant now) noexcept {
    if (now >= resumes_at_) resumes_at_ = kNever;
  }

 private:
  unsigned limited_allowance(unsigned wanted, Instant now) noexcept;
  void recover(Instant now) noexcept;

  double measured_rate_ = 0;
  unsigned counted_ = 0;
  Instant counted_since_;

  bool is_limiting_ = false;
  unsigned quiet_periods_ = 0;
  double rate_ = 0;
  double target_ = 0;
  double alpha_ = 1;   // The share of recent periods that had a notice.
  double credit_ = 0;  // In packets.
  Instant credited_at_;
  Instant period_start_;
  Instant resumes_at_ = kNever;
};

}  // namespace softrnic::roce
