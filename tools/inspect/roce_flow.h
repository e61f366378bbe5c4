#pragma once

#include "dataplane/wire/packet.h"
#include "tools/inspect/report.h"

namespace softrnic::inspect {

// The packets for one QP, held against the transport's rules. What the capture has missed is a gap
// and never a violation.
class RoceFlow {
 public:
  // From the CM.
  void expect(wire::Psn first, uint32_t mtu);

  // `reverse` is the flow with the requests that this one's responses answer, if it is known.
  void add(const wire::Packet& packet, Duration now, RoceFlow* reverse, Entry& entry);

  // Whether one of its latest requests had this PSN.
  bool has_sent(wire::Psn psn) const;

 private:
  enum class Order : uint8_t { kNext, kRepeated, kAfterGap };

  void add_request(const wire::Packet& packet, Duration now, Entry& entry);
  void add_response(const wire::Packet& packet, Duration now, RoceFlow* reverse, Entry& entry);
  Order place(const wire::Packet& packet, Entry& entry);
  void check_size(const wire::Packet& packet, Entry& entry);
  void check_message(const wire::Packet& packet, Entry& entry);

  std::optional<wire::Psn> next_;
  uint32_t slack_ = 0;  // How many more PSNs a READ may have taken, while the MTU is unknown.
  uint32_t span_ = 0;   // Of the PSNs so far.
  uint32_t mtu_ = 0;
  std::optional<wire::Operation> open_message_;  // kNone between messages. Unknown after a gap.
  int64_t write_bytes_left_ = 0;
  std::optional<wire::Psn> next_read_response_;
  std::optional<std::pair<wire::Psn, Duration>> not_ready_;  // The last RNR NAK, and when it came.
};

}  // namespace softrnic::inspect
