#pragma once

#include "dataplane/iwarp/fault.h"
#include "dataplane/queue/work_queues.h"

namespace softrnic::iwarp {

// Puts incoming Sends and Writes into memory, segment by segment, and completes the receives.
class Inbox {
 public:
  explicit Inbox(queue::WorkQueues& qp);

  std::optional<Fault> place_write(const Segment& segment) noexcept;

  // False if none is posted. One is needed for each of the next two.
  bool take_receive() noexcept;
  std::optional<Fault> place_send(const Segment& segment) noexcept;
  std::optional<Fault> place_immediate(const Segment& segment) noexcept;

  // These give up the receive that is being filled: with a flush error, or in silence.
  void flush() noexcept;
  void reset() noexcept;

  // Free for other use after flush().
  queue::Receive& scratch() noexcept { return receive_; }

 private:
  void complete(ibv_wc wc, bool solicited) noexcept;
  void fail_receive(ibv_wc_status status) noexcept;

  queue::WorkQueues& qp_;
  queue::ReceiveSide side_;
  bool holds_receive_ = false;
  queue::Receive receive_;
  uint64_t offset_ = 0;
  // Immediate Data completes with the length of the Write just before it.
  uint32_t write_length_ = 0;
  bool is_within_write_ = false;
};

}  // namespace softrnic::iwarp
