#pragma once

#include "dataplane/roce/endpoint.h"

namespace softrnic::roce {

// The sending half of a UC or UD QP: a request is complete once its last packet has left.
class UnreliableRequester {
 public:
  UnreliableRequester(Endpoint& qp, Psn first) noexcept : qp_(qp), next_psn_(first) {}

  Turn transmit(unsigned& budget) noexcept;
  // Completes the oldest request without sending the rest of it, as if a wire had lost that.
  void drop_oldest() noexcept;
  bool is_drained() const noexcept { return offset_ == 0; }
  Psn next_psn() const noexcept { return next_psn_; }

 private:
  // False if the link is full.
  bool send_next_packet(const queue::SendWqe& wqe) noexcept;
  void complete(ibv_wc_status status) noexcept;

  Endpoint& qp_;
  Psn next_psn_;
  uint32_t offset_ = 0;  // Into the oldest request.
};

}  // namespace softrnic::roce
