#pragma once

#include <vector>

#include "dataplane/link/link.h"
#include "dataplane/link/ring/fabric_memory.h"

namespace softrnic::link {

// One slot's end of all its rings. As a Link, it sends to the slot in the destination's QP number.
// It counts only loopback packets: the others are counted where they meet the wire.
class RingLink final : public Link {
 public:
  RingLink(const FabricMemory& memory, wire::Slot self, Fd doorbell);

  wire::Slot slot() const noexcept { return self_; }
  Counters& counters() const noexcept { return state_.counters; }
  LateAck& late_ack() const noexcept { return state_.late_ack; }

  std::byte* reserve(const wire::Path& path, wire::Qpn destination, size_t size) noexcept override {
    return reserve_for(destination.slot(), path, size);
  }
  // A packet for a slot that nobody owns is dropped.
  std::byte* reserve_for(wire::Slot to, const wire::Path& path, size_t size) noexcept;
  void commit() noexcept override;
  // For those who must not wait. False if the packet was dropped.
  bool forward(wire::Slot to, const wire::Path& path, ConstBytes packet) noexcept;
  void flush() noexcept override;
  size_t receive(PacketSink& sink) noexcept override;
  bool has_unread(const wire::Path& path, wire::Qpn destination) noexcept override;
  void leave_note(wire::Qpn author, const Phrase& note) noexcept override;
  Phrase read_note(wire::Qpn author) const noexcept override;

  // To sleep: ask for the doorbell, receive() once more, and poll doorbell() for input.
  void want_doorbell(bool wanted) noexcept;
  int doorbell() const noexcept { return doorbell_.get(); }
  void silence_doorbell() noexcept;
  // Any thread may call it.
  void ring_own_doorbell() const noexcept { ring_doorbell(state_); }

 private:
  struct Outgoing {
    Mapping ring;
    RingWriter writer;
    uint32_t generation = 0;  // Of the reader's slot, when the writer was made.
    bool is_unannounced = false;
  };
  struct Incoming {
    Mapping ring;
    bool is_watched = false;
    uint32_t idle_polls = 0;
  };

  Outgoing* open_outgoing(wire::Slot to) noexcept;
  void watch(wire::Slot from) noexcept;
  bool stops_watching(Incoming& incoming) noexcept;
  size_t receive_from(wire::Slot from, PacketSink& sink, size_t limit) noexcept;
  void wake(wire::Slot slot) const noexcept;
  void ring_doorbell(const SlotState& state) const noexcept;

  const FabricMemory& memory_;
  wire::Slot self_;
  SlotState& state_;
  Fd doorbell_;

  std::vector<Outgoing> outgoing_;
  std::vector<wire::Slot> unannounced_;
  Outgoing* reserved_ = nullptr;  // Null if the packet is being written into `discarded_`.
  wire::Slot reserved_slot_ = 0;
  size_t reserved_loopback_size_ = 0;
  std::vector<std::byte> discarded_;

  std::vector<Incoming> incoming_;
  std::vector<wire::Slot> watched_;
  size_t next_watched_ = 0;
};

}  // namespace softrnic::link
