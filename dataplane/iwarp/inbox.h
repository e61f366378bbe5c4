#pragma once

#include "dataplane/iwarp/fault.h"
#include "dataplane/queue/placement.h"

namespace softrnic::iwarp {

// Puts incoming Sends and Writes into memory, segment by segment, and completes the receives.
class Inbox {
 public:
  explicit Inbox(queue::WorkQueues& qp);

  std::optional<Fault> place_write(const Segment& segment) noexcept;

  // False if none is posted. One is needed for each of the next two.
  bool take_receive() noexcept { return receive_.take_receive(side_); }
  std::optional<Fault> place_send(const Segment& segment) noexcept;
  std::optional<Fault> place_immediate(const Segment& segment) noexcept;

  // These give up the receive that is being filled: with a flush error for it and for all that are
  // posted, or in silence.
  void flush() noexcept;
  void reset() noexcept;

 private:
  void complete(const ibv_wc& wc, bool solicited) noexcept;

  queue::WorkQueues& qp_;
  queue::ReceiveSide side_;
  queue::Placement receive_;
  memory::SplitWord written_word_;
  uint64_t offset_ = 0;
  // Immediate Data completes with the length of the Write just before it.
  uint32_t write_length_ = 0;
  bool is_within_write_ = false;
};

}  // namespace softrnic::iwarp
