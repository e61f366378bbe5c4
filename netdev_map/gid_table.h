#pragma once

#include <optional>
#include <span>
#include <vector>

#include "netdev_map/host.h"

namespace softrnic::netdev {

// The GIDs of a port. Programs hold on to indexes, so an entry never moves.
class GidTable {
 public:
  // Programs that choose blindly take the first entry or the last, so both are IPv4 if possible.
  explicit GidTable(std::vector<Address> addresses);

  // An unused entry is all zeros.
  std::span<const Address> entries() const { return entries_; }
  // With an `ifindex` of 0, on any netdev.
  std::optional<uint8_t> find(const wire::Gid& ip, uint32_t ifindex = 0) const;

  // Returns true if an entry has changed.
  bool update(const std::vector<Address>& addresses);

 private:
  std::vector<Address> entries_;
};

}  // namespace softrnic::netdev
