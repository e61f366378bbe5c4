#pragma once

// Turns a part of a work request into a packet, for every kind of QP.

#include "dataplane/roce/endpoint.h"

namespace softrnic::roce {

struct RequestPart {
  Psn psn;
  uint32_t offset = 0;
  uint32_t length = 0;  // Of the payload, or of what a READ request asks for.
  bool wants_ack = false;
};

enum class SendOutcome : uint8_t { kSent, kLinkFull, kBadLocalMemory };

SendOutcome send_request_packet(Endpoint& qp, const queue::SendWqe& wqe,
                                const RequestPart& part) noexcept;

}  // namespace softrnic::roce
