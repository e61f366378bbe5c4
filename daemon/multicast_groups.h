#pragma once

#include <map>
#include <set>
#include <vector>

#include "base/fd.h"
#include "dataplane/link/ring/slot_state.h"
#include "dataplane/wire/gid.h"

namespace softrnic::daemon {

// Which slots of a device are in which multicast group.
class MulticastGroups {
 public:
  // While a group has members, Linux is in it on these netdevs, and so speaks IGMP or MLD for us.
  void set_netdevs(std::vector<uint32_t> netdevs);

  void join(const wire::Gid& group, link::Slot slot);
  void leave(const wire::Gid& group, link::Slot slot);
  void leave_all(link::Slot slot);

  const std::set<link::Slot>& members(const wire::Gid& group) const;

 private:
  struct Group {
    std::set<link::Slot> members;
    std::map<uint32_t, Fd> memberships;  // By netdev.
  };

  void follow_netdevs(const wire::Gid& gid, Group& group) const;

  std::vector<uint32_t> netdevs_;
  std::map<wire::Gid, Group> groups_;
};

}  // namespace softrnic::daemon
