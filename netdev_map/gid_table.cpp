#include "netdev_map/gid_table.h"

#include <algorithm>

namespace softrnic::netdev {
namespace {

constexpr size_t kSpareEntries = 16;
constexpr size_t kMaxEntries = 256;  // An address handle has 8 bits for the index.

int rank(const Address& address) {
  if (address.ip.is_ipv4()) return 0;
  return address.ip.is_link_local() ? 2 : 1;
}

}  // namespace

GidTable::GidTable(std::vector<Address> addresses) : entries_(std::move(addresses)) {
  std::ranges::stable_sort(entries_, {}, rank);
  const auto ipv6 = std::ranges::find_if(entries_, rank);
  if (ipv6 != entries_.begin() && ipv6 != entries_.end()) {
    std::rotate(entries_.begin() + 1, ipv6, entries_.end());
    if (!entries_.back().ip.is_ipv4()) entries_.push_back(entries_.front());
  }
  entries_.resize(std::min(round_up(entries_.size() + kSpareEntries, kSpareEntries), kMaxEntries));
}

std::optional<uint8_t> GidTable::find(const wire::Gid& ip, uint32_t ifindex) const {
  const auto found = std::ranges::find_if(entries_, [&](const Address& entry) {
    return entry.ifindex != 0 && entry.ip == ip && (ifindex == 0 || entry.ifindex == ifindex);
  });
  if (found == entries_.end()) return std::nullopt;
  return static_cast<uint8_t>(found - entries_.begin());
}

bool GidTable::update(const std::vector<Address>& addresses) {
  const std::vector<Address> before = entries_;
  for (Address& entry : entries_) {
    if (std::ranges::find(addresses, entry) == addresses.end()) entry = {};
  }
  for (const Address& address : addresses) {
    const auto unused = std::ranges::find(entries_, Address{});
    if (!find(address.ip, address.ifindex) && unused != entries_.end()) *unused = address;
  }
  return entries_ != before;
}

}  // namespace softrnic::netdev
