#include "netdev_map/gid_table.h"

#include <algorithm>

namespace softrnic::netdev {
namespace {

constexpr size_t kSpareEntries = 16;
constexpr size_t kMaxEntries = 256;  // An address handle has 8 bits for the index.

// The lowest is the best for index 0.
int rank(const GidEntry& entry) {
  const int ipv6_rank = entry.ip.is_link_local() ? 4 : 2;
  return (entry.ip.is_ipv4() ? 0 : ipv6_rank) + (entry.version == wire::RoceVersion::kV1 ? 1 : 0);
}

}  // namespace

GidTable::GidTable(const std::vector<GidEntry>& gids, wire::GidLayout layout)
    : has_own_layout_(layout == wire::GidLayout::kOwn) {
  const auto order = [&](const GidEntry& gid) {
    if (has_own_layout_) return rank(gid);
    return gid.ip == gids.front().ip ? 0 : (gid.ip.is_ipv4() ? 1 : 2);
  };
  for (const GidEntry& gid : gids) {
    entries_.insert(std::ranges::upper_bound(entries_, order(gid), {}, order), gid);
  }
  const auto is_lesser = [this](const GidEntry& entry) {
    return rank(entry) > rank(entries_.front());
  };
  const auto lesser = std::ranges::find_if(entries_, is_lesser);
  if (has_own_layout_ && lesser != entries_.end() && entries_.front().ip.is_ipv4()) {
    std::rotate(entries_.begin() + 1, lesser, entries_.end());
    if (is_lesser(entries_.back())) entries_.push_back(entries_.front());
  }
  entries_.resize(std::min(round_up(entries_.size() + kSpareEntries, kSpareEntries), kMaxEntries));
}

std::optional<uint8_t> GidTable::find(const Address& address,
                                      std::optional<wire::RoceVersion> version) const {
  const auto found = std::ranges::find_if(entries_, [&](const GidEntry& entry) {
    return entry.ifindex != 0 && entry.ip == address.ip &&
           (address.ifindex == 0 || entry.ifindex == address.ifindex) &&
           entry.version == version.value_or(wire::RoceVersion::kV2);
  });
  if (found != entries_.end()) return static_cast<uint8_t>(found - entries_.begin());
  return version ? std::nullopt : find(address, wire::RoceVersion::kV1);
}

bool GidTable::update(const std::vector<GidEntry>& gids) {
  const std::vector<GidEntry> before = entries_;
  for (GidEntry& entry : entries_) {
    if (std::ranges::find(gids, entry) == gids.end()) entry = {};
  }
  const auto primary = std::ranges::min_element(gids, {}, rank);
  GidEntry& first = entries_.front();
  if (has_own_layout_ && primary != gids.end() &&
      (first.ifindex == 0 || rank(*primary) < rank(first)))
    first = *primary;
  for (const GidEntry& gid : gids) {
    if (!find(gid, gid.version)) insert(gid);
  }
  return entries_ != before;
}

void GidTable::insert(const GidEntry& gid) {
  if (std::ranges::count(entries_, GidEntry{}) == 0) {
    entries_.resize(std::min(entries_.size() + kSpareEntries, kMaxEntries));
  }
  const auto unused = std::ranges::find(entries_, GidEntry{});
  if (unused != entries_.end()) *unused = gid;
}

}  // namespace softrnic::netdev
