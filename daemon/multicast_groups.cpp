#include "daemon/multicast_groups.h"

#include "base/log.h"
#include "dataplane/wire/socket_address.h"

namespace softrnic::daemon {
namespace {

// A socket for each, since one socket may be in only 20 groups.
Fd join_on_netdev(const wire::Gid& group, uint32_t ifindex) {
  const auto address = wire::SocketAddress::make(group, 0);
  const std::string action = fmt::format("join the multicast group {}", group);
  Fd socket(check(sys::socket(address.any.sa_family, SOCK_DGRAM), action));
  group_req request{.gr_interface = ifindex};
  std::memcpy(&request.gr_group, &address, address.size());
  check(set_option(socket, group.is_ipv4() ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, request),
        action);
  return socket;
}

}  // namespace

void MulticastGroups::follow_netdevs(const wire::Gid& gid, Group& group) const {
  std::erase_if(group.memberships, [this](const auto& entry) {
    return std::ranges::count(netdevs_, entry.first) == 0;
  });
  for (const uint32_t ifindex : netdevs_) {
    if (!group.memberships.contains(ifindex))
      group.memberships[ifindex] = join_on_netdev(gid, ifindex);
  }
}

void MulticastGroups::set_netdevs(std::vector<uint32_t> netdevs) {
  netdevs_ = std::move(netdevs);
  for (auto& [gid, group] : groups_) {
    try {
      follow_netdevs(gid, group);
    } catch (const Error& error) {
      log::warn("{}", error.what());
    }
  }
}

void MulticastGroups::join(const wire::Gid& group, link::Slot slot) {
  constexpr size_t kMaxGroups = 65'536;
  if (!groups_.contains(group)) {
    if (groups_.size() == kMaxGroups)
      fail(ENOMEM, "a device is in at most {} multicast groups", kMaxGroups);
    Group joined;
    follow_netdevs(group, joined);
    groups_[group] = std::move(joined);
  }
  groups_[group].members.insert(slot);
}

void MulticastGroups::leave(const wire::Gid& group, link::Slot slot) {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return;
  found->second.members.erase(slot);
  if (found->second.members.empty()) groups_.erase(found);
}

void MulticastGroups::leave_all(link::Slot slot) {
  for (auto& [gid, group] : groups_) group.members.erase(slot);
  std::erase_if(groups_, [](const auto& entry) { return entry.second.members.empty(); });
}

const std::set<link::Slot>& MulticastGroups::members(const wire::Gid& group) const {
  static const std::set<link::Slot> none;
  const auto found = groups_.find(group);
  return found != groups_.end() ? found->second.members : none;
}

}  // namespace softrnic::daemon
