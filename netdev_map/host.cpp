#include "netdev_map/host.h"

#include <linux/if.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>

#include <algorithm>

#include "base/fd.h"
#include "dataplane/wire/socket_address.h"

namespace softrnic::netdev {
namespace {

constexpr unsigned kChanges = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                              RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE | RTMGRP_IPV4_RULE |
                              1U << (RTNLGRP_IPV6_RULE - 1);

Netdev read_netdev(const ifinfomsg& header, const Attributes& attributes) {
  Netdev netdev{.ifindex = static_cast<uint32_t>(header.ifi_index),
                .name = attributes.text(IFLA_IFNAME),
                .mtu = attributes.get<uint32_t>(IFLA_MTU),
                .flags = header.ifi_flags,
                .mac = attributes.get<wire::MacAddress>(IFLA_ADDRESS),
                .is_ethernet = header.ifi_type == ARPHRD_ETHER,
                .master = attributes.get<uint32_t>(IFLA_MASTER)};
  const std::string kind = attributes.nest(IFLA_LINKINFO).text(IFLA_INFO_KIND);
  const Attributes details = attributes.nest(IFLA_LINKINFO).nest(IFLA_INFO_DATA);
  // IFLA_LINK also names the other end of a veth, and may be an index in another namespace.
  const bool has_parent = kind == "vlan" || kind == "macvlan" || kind == "ipvlan";
  if (has_parent && attributes.find(IFLA_LINK_NETNSID).empty()) {
    netdev.parent = attributes.get<uint32_t>(IFLA_LINK);
  }
  if (kind == "vlan") netdev.vlan = details.get<uint16_t>(IFLA_VLAN_ID);
  if (kind == "bond") netdev.active_member = details.get<uint32_t>(IFLA_BOND_ACTIVE_SLAVE);
  return netdev;
}

Neighbour::State read_state(uint16_t state) {
  using enum Neighbour::State;
  if ((state & (NUD_REACHABLE | NUD_PERMANENT | NUD_NOARP | NUD_DELAY | NUD_PROBE)) != 0) {
    return kReachable;
  }
  if ((state & NUD_STALE) != 0) return kStale;
  return (state & NUD_FAILED) != 0 ? kFailed : kUnknown;
}

void check_answer(int error, std::string_view action) {
  if (error != 0) fail(error, "cannot {}: {}", action, describe_errno(error));
}

}  // namespace

bool Netdev::is_up() const { return (flags & IFF_UP) != 0; }
bool Netdev::has_carrier() const { return is_up() && (flags & IFF_LOWER_UP) != 0; }

Host::Host() : changes_(kChanges), has_ipv6_(Fd(sys::socket(AF_INET6, SOCK_DGRAM))) {
  load_netdevs();
  load_addresses();
}

void Host::refresh() {
  if (!changes_.take_notifications()) return;
  has_news_ = true;
  load_netdevs();
  load_addresses();
}

void Host::load_netdevs() {
  netdevs_.clear();
  Request request(RTM_GETLINK, NLM_F_DUMP, ifinfomsg{});
  const auto add = [this](const ifinfomsg& header, const Attributes& attributes) {
    netdevs_[header.ifi_index] = read_netdev(header, attributes);
  };
  check_answer(kernel_.ask<ifinfomsg>(request, add), "list the netdevs");
}

void Host::load_addresses() {
  addresses_.clear();
  Request request(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{});
  const auto add = [this](const ifaddrmsg& header, const Attributes& attributes) {
    if (header.ifa_family == AF_INET6 && !has_ipv6_) return;
    // On a point-to-point link, IFA_ADDRESS is the peer's.
    const auto ip = attributes.ip(attributes.find(IFA_LOCAL).empty() ? IFA_ADDRESS : IFA_LOCAL);
    if (ip && (header.ifa_flags & IFA_F_TENTATIVE) == 0 && !ip->is_multicast()) {
      addresses_.push_back({*ip, header.ifa_index});
    }
  };
  check_answer(kernel_.ask<ifaddrmsg>(request, add), "list the addresses");
}

const Netdev* Host::find(uint32_t ifindex) const {
  const auto found = netdevs_.find(ifindex);
  return found != netdevs_.end() ? &found->second : nullptr;
}

const Netdev* Host::find(std::string_view name) const {
  for (const auto& [ifindex, netdev] : netdevs_) {
    if (netdev.name == name) return &netdev;
  }
  return nullptr;
}

bool Host::stands_on(uint32_t upper, uint32_t lower) const {
  if (upper == lower) return true;
  const Netdev* netdev = find(upper);
  if (netdev == nullptr) return false;
  if (netdev->parent != 0) return stands_on(netdev->parent, lower);
  if (netdev->active_member != 0) return stands_on(netdev->active_member, lower);
  return std::ranges::any_of(netdevs_, [&](const auto& entry) {
    return entry.second.master == upper && stands_on(entry.first, lower);
  });
}

Result<KernelRoute, int> Host::route(const RouteQuery& query) {
  const uint8_t bits = query.destination.is_ipv4() ? 32 : 128;
  const bool has_source = !query.source.is_unspecified();
  constexpr uint8_t kDscp = 0xfc;
  Request request(RTM_GETROUTE, 0,
                  rtmsg{.rtm_family = family_of(query.destination),
                        .rtm_dst_len = bits,
                        .rtm_src_len = has_source ? bits : uint8_t{0},
                        .rtm_tos = static_cast<uint8_t>(query.tos & kDscp)});
  request.put(RTA_DST, query.destination);
  if (has_source) request.put(RTA_SRC, query.source);
  if (query.ifindex != 0) request.put(RTA_OIF, query.ifindex);

  KernelRoute route;
  const int error = kernel_.ask<rtmsg>(request, [&](const rtmsg&, const Attributes& attributes) {
    route = {.ifindex = attributes.get<uint32_t>(RTA_OIF),
             .source = has_source ? query.source : attributes.ip(RTA_PREFSRC).value_or(wire::Gid{}),
             .next_hop = attributes.ip(RTA_GATEWAY).value_or(query.destination),
             .mtu = attributes.nest(RTA_METRICS).get<uint32_t>(RTAX_MTU)};
    // An IPv4 route may have an IPv6 gateway, which comes after its address family.
    if (const ConstBytes via = attributes.find(RTA_VIA); via.size() == 2 + sizeof(wire::Gid)) {
      route.next_hop = load<wire::Gid>(&via[2]);
    }
  });
  if (error != 0) return error;
  return route;
}

Neighbour Host::neighbour(const Address& address) {
  const Netdev* netdev = find(address.ifindex);
  if (netdev != nullptr && (netdev->flags & (IFF_NOARP | IFF_LOOPBACK | IFF_POINTOPOINT)) != 0) {
    return {Neighbour::State::kReachable, netdev->mac};
  }
  Request request(
      RTM_GETNEIGH, 0,
      ndmsg{.ndm_family = family_of(address.ip), .ndm_ifindex = static_cast<int>(address.ifindex)});
  request.put(NDA_DST, address.ip);
  Neighbour found;
  kernel_.ask<ndmsg>(request, [&](const ndmsg& header, const Attributes& attributes) {
    found = {read_state(header.ndm_state), attributes.get<wire::MacAddress>(NDA_LLADDR)};
  });
  return found;
}

// Asking over netlink takes a privilege. An empty datagram to the discard port takes none.
void Host::solicit(const Address& address) {
  constexpr uint16_t kDiscardPort = 9;
  const Fd socket(sys::socket(family_of(address.ip), SOCK_DGRAM | SOCK_NONBLOCK));
  set_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, address.ifindex);
  const auto to = wire::SocketAddress::make(address.ip, kDiscardPort, address.ifindex);
  sys::send(socket.get(), nullptr, 0, MSG_DONTROUTE, &to, to.size());
}

// A new socket starts with the sysctl's value, and needs no /proc.
bool Host::binds_ipv6_only() {
  const Fd probe(sys::socket(AF_INET6, SOCK_DGRAM));
  int is_on = 0;
  socklen_t size = sizeof is_on;
  return probe && ::getsockopt(probe.get(), IPPROTO_IPV6, IPV6_V6ONLY, &is_on, &size) == 0 &&
         is_on != 0;
}

void Host::bring_up(uint32_t ifindex) {
  Request request(
      RTM_NEWLINK, 0,
      ifinfomsg{.ifi_index = static_cast<int>(ifindex), .ifi_flags = IFF_UP, .ifi_change = IFF_UP});
  check_answer(kernel_.tell(request), "bring the netdev up");
}

void Host::add_address(const Address& address, uint8_t prefix_length) {
  Request request(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE,
                  ifaddrmsg{.ifa_family = family_of(address.ip),
                            .ifa_prefixlen = prefix_length,
                            .ifa_flags = IFA_F_NODAD,
                            .ifa_index = address.ifindex});
  request.put(IFA_LOCAL, address.ip);
  check_answer(kernel_.tell(request), fmt::format("add the address {}", address.ip));
}

}  // namespace softrnic::netdev
