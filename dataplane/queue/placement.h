#pragma once

#include "dataplane/queue/work_queues.h"

namespace softrnic::queue {

// The receive that a QP is filling with an incoming message, on either transport. It is used under
// the engine's lock.
class Placement {
 public:
  // Why bytes could not be placed: the status for the receive, and the words for the log.
  struct Failure {
    ibv_wc_status status = IBV_WC_SUCCESS;
    memory::KeyError error = memory::KeyError::kNone;
    Phrase cause;
  };

  explicit Placement(WorkQueues& qp);

  // Takes the next receive, unless one is held already. False if none is posted.
  bool take_receive(const ReceiveSide& side) noexcept;

  // Puts bytes at `offset` in the receive. A failure is logged, and the receive is still held.
  std::optional<Failure> place(uint64_t offset, ConstBytes data, memory::Part part) noexcept;

  // These complete the receive.
  void complete(ibv_wc wc, bool solicited) noexcept;
  void fail(ibv_wc_status status) noexcept {
    complete({.status = status, .opcode = IBV_WC_RECV}, false);
  }

  // Gives up the receive in silence.
  void reset() noexcept { holds_receive_ = false; }
  // Completes it, and all that are posted to the QP itself, with a flush error.
  void flush() noexcept;

 private:
  Failure failure(ibv_wc_status status, memory::KeyError error, const Phrase& cause) const noexcept;

  WorkQueues& qp_;
  bool holds_receive_ = false;
  Receive receive_;
  memory::Domain domain_ = memory::Domain::kNone;  // Of its queue.
  uint32_t xrc_srq_ = 0;
  memory::SplitWord split_;
};

}  // namespace softrnic::queue
