#pragma once

#include <vector>

#include "dataplane/iwarp/fpdu_writer.h"

namespace softrnic::iwarp {

// Answers the peer's READs and atomics, in order.
class Responder {
 public:
  Responder(queue::WorkQueues& qp, FpduWriter& writer, size_t depth);

  // `segment` is parsed from `ulpdu`.
  std::optional<Fault> receive(const Segment& segment, ConstBytes ulpdu) noexcept;

  bool has_output() const noexcept { return head_ != tail_; }
  bool is_within_message() const noexcept { return is_within_message_; }
  // Stages one FPDU. A fault is that of current_request().
  std::optional<Fault> send_next() noexcept;
  ConstBytes current_request() noexcept { return at(head_).ulpdu(); }

 private:
  // It is kept as it came, for a Terminate to quote. A READ is advanced as its data leaves.
  struct Request {
    std::array<std::byte, sizeof(wire::UntaggedHeader) + sizeof(wire::AtomicRequest)> bytes;
    uint8_t size = 0;
    bool is_atomic = false;
    bool is_executed = false;  // Of an atomic.
    uint64_t original = 0;

    ConstBytes ulpdu() const noexcept { return std::span(bytes).first(size); }
    std::byte* body() noexcept { return &bytes[sizeof(wire::UntaggedHeader)]; }
  };

  Request& at(uint64_t position) noexcept { return requests_[position % requests_.size()]; }
  std::optional<Fault> execute_atomic(Request& request) noexcept;
  std::optional<Fault> send_read_data(Request& request) noexcept;

  queue::WorkQueues& qp_;
  FpduWriter& writer_;
  std::vector<Request> requests_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  bool is_within_message_ = false;
  memory::SplitWord read_word_;
};

}  // namespace softrnic::iwarp
