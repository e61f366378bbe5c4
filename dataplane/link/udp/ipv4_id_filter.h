#pragma once

#include <array>
#include <optional>
#include <span>

#include "dataplane/wire/gid.h"

namespace softrnic::link {

// Restores most of the ICRC's strength on a UDP socket, which does not show a packet's IPv4 ID.
//
// The receiver solves the ICRC for the ID. A few kinds of damage to one byte also have a solution:
// the true ID with certain bits flipped. But senders' IDs are predictable. Ours, and some RNICs',
// stay near zero, and those of rxe and of other RNICs count up. So a packet is refused if undoing
// such damage would give an ID that its sender is more likely to have used.
class Ipv4IdFilter {
 public:
  // `id` is the solution for a packet of `size` bytes, from the BTH to the padding.
  bool accepts(const wire::Gid& source, uint16_t source_port, size_t size, uint16_t id) noexcept;

 private:
  struct Refusal {
    uint16_t id = 0;
    uint16_t repaired_id = 0;
  };
  // Of a host, or of one of its flows. An RNIC may count for each QP.
  struct History {
    uint64_t key = 0;
    std::optional<uint16_t> last_id;
    std::optional<Refusal> last_refusal;
  };

  History& history_of(uint64_t key, size_t half) noexcept;

  std::array<History, 1024> histories_;  // A cache: hosts in one half, flows in the other.
};

}  // namespace softrnic::link
