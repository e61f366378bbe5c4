#pragma once

#include "dataplane/roce/endpoint.h"

namespace softrnic::roce {

// What became of a request. A reliable QP tells the peer; the others can only drop the packet.
enum class RequestStatus : uint8_t {
  kDone,
  kNoReceive,
  kInvalidOpcode,   // Unsupported, or out of sequence.
  kInvalidRequest,  // A wrong length or alignment, or one READ too many.
  kAccessError,
  kOperationalError,
};

// Puts incoming SENDs and WRITEs into memory, packet by packet, and completes the receives.
class Inbox {
 public:
  explicit Inbox(Endpoint& qp);

  bool is_between_messages() const noexcept { return operation_ == Operation::kNone; }

  // For connected QPs. The caller has checked the PSN.
  RequestStatus place(const Packet& packet) noexcept;
  RequestStatus place_datagram(const wire::Path& arrival, const Packet& packet) noexcept;

  // Gives up the current message. The next one gets its receive buffer.
  void abandon_message() noexcept { operation_ = Operation::kNone; }
  // Also gives up the receive buffer: with a flush error, or in silence.
  void flush() noexcept;
  void reset() noexcept;

  // Free for other use after flush().
  queue::Receive& scratch() noexcept { return receive_; }

 private:
  bool is_in_order(const Packet& packet) const noexcept;
  RequestStatus place_send(const Packet& packet, const queue::ReceiveSide& side) noexcept;
  RequestStatus place_write(const Packet& packet, const queue::ReceiveSide& side) noexcept;
  bool take_receive(const queue::ReceiveSide& side) noexcept;
  RequestStatus append(ConstBytes data, const queue::ReceiveSide& side) noexcept;
  void explain(const Phrase& cause) const noexcept;
  ibv_wc make_completion(const Packet& packet) const noexcept;
  RequestStatus complete(const queue::ReceiveSide& side, ibv_wc wc, bool solicited) noexcept;
  void fail_receive(const queue::ReceiveSide& side, ibv_wc_status status) noexcept;

  Endpoint& qp_;
  Operation operation_ = Operation::kNone;
  uint64_t offset_ = 0;
  uint32_t xrc_srq_ = 0;
  wire::Reth write_;
  bool holds_receive_ = false;
  queue::Receive receive_;
};

// The address in this process of what a peer's request names. The QP and the key must both allow
// the access, though an empty range needs no key (IBTA vol. 1, C9-88).
struct RemoteAccess {
  uint64_t address;
  uint32_t rkey;
  uint64_t length;
  unsigned access;
};
Result<uintptr_t, RequestStatus> admit(Endpoint& qp, memory::Domain domain,
                                       const RemoteAccess& request) noexcept;

// Says why a peer's access failed, and returns the status for it.
RequestStatus refuse(const Endpoint& qp, const RemoteAccess& request,
                     memory::KeyError error) noexcept;

}  // namespace softrnic::roce
