#include "cm/port_table.h"

#include "base/error.h"

namespace softrnic::cm {
namespace {

// Linux's default ip_local_port_range.
constexpr uint16_t kFirstEphemeral = 32'768;
constexpr uint16_t kEphemeralPorts = 61'000 - kFirstEphemeral;

bool covers(const Id& id, const Address& address) {
  const Address& own = id.local;
  if ((own.family == AF_IB) != (address.family == AF_IB)) return false;
  if (!own.is_wildcard()) return own.ip == address.ip && own.scope == address.scope;
  return own.family == AF_IB || id.is_dual_stack() || own.ip.is_ipv4() == address.ip.is_ipv4();
}

}  // namespace

void PortTable::bind(Id& id) {
  if (id.local.port != 0) {
    check_conflicts(id, id.reuses_address);
  } else {
    const uint32_t start = random_.below(kEphemeralPorts);
    for (uint32_t i = 0; i < kEphemeralPorts && id.local.port == 0; ++i) {
      const auto port = static_cast<uint16_t>(kFirstEphemeral + (start + i) % kEphemeralPorts);
      if (!ids_.contains({id.port_space, port})) id.local.port = port;
    }
    if (id.local.port == 0)
      fail(EADDRNOTAVAIL, "all {} ephemeral ports are in use", kEphemeralPorts);
  }
  ids_.emplace(Key{id.port_space, id.local.port}, &id);
  id.holds_port = true;
}

void PortTable::release(Id& id) {
  if (!std::exchange(id.holds_port, false)) return;
  auto entry = ids_.lower_bound({id.port_space, id.local.port});
  while (entry->second != &id) ++entry;
  ids_.erase(entry);
}

void PortTable::check_sole_owner(const Id& id) const { check_conflicts(id, false); }

void PortTable::check_conflicts(const Id& id, bool may_share) const {
  const auto [first, last] = ids_.equal_range({id.port_space, id.local.port});
  for (auto entry = first; entry != last; ++entry) {
    const Id& other = *entry->second;
    const bool shares = may_share && other.reuses_address && other.state != Id::State::kListening;
    if (&other != &id && !shares && (covers(id, other.local) || covers(other, id.local))) {
      fail(EADDRINUSE, "RDMA port {} is in use on {}", id.local.port, other.local.ip);
    }
  }
}

Id* PortTable::find_listener(PortSpace space, const Address& address) const {
  Id* best = nullptr;
  const auto [first, last] = ids_.equal_range({space, address.port});
  for (auto entry = first; entry != last; ++entry) {
    Id& id = *entry->second;
    if (id.state != Id::State::kListening || !covers(id, address)) continue;
    if (best == nullptr || !id.local.is_wildcard()) best = &id;
  }
  return best;
}

}  // namespace softrnic::cm
