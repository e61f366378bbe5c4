#include "netdev_map/netdev_map.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "dataplane/wire/network_headers.h"

namespace softrnic::netdev {
namespace {

using wire::Gid;

constexpr Address kLoopback{Gid::from_ipv4({127, 0, 0, 1}), 1};
constexpr uint8_t kLargestMtu = wire::mtu_code_for_link(UINT16_MAX);

// The same for the same device on the same machine, and never zero. It is an FNV-1a hash with the
// "locally administered" bit of an EUI-64.
uint64_t make_guid(const std::string& name, const wire::MacAddress& mac) {
  std::array<char, 256> hostname{};
  ::gethostname(hostname.data(), hostname.size() - 1);
  uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const char c : name + '/' + hostname.data() + std::string(mac.begin(), mac.end())) {
    hash = (hash ^ static_cast<uint8_t>(c)) * 0x100'0000'01b3;
  }
  return hash >> 8 | uint64_t{0x02} << 56;
}

Resolution from_entry(const Device& device, uint8_t port_number, uint8_t gid_index) {
  const Port& port = device.port(port_number);
  const Address& entry = port.gids.entries()[gid_index];
  return {.path = {.source = entry.ip,
                   .ifindex = entry.ifindex,
                   .device = device.id,
                   .port = port_number},
          .guid = device.guid,
          .gid_index = gid_index,
          .mtu = port.mtu};
}

std::optional<Resolution> find_on(const Device& device, const Address& local) {
  for (size_t port = 0; port < device.ports.size(); ++port) {
    const auto index = device.ports[port].gids.find(local.ip, local.ifindex);
    if (index) return from_entry(device, static_cast<uint8_t>(port + 1), *index);
  }
  return std::nullopt;
}

// A link-local address means nothing without its link, but a host-only device has no links.
bool is_own(const Device& device, const Gid& ip, uint32_t ifindex) {
  const bool is_scoped = ip.is_link_local() && !device.is_host_only();
  return find_on(device, {ip, is_scoped ? ifindex : 0}).has_value();
}

Resolution towards(Resolution resolution, const Gid& destination, bool loopback) {
  resolution.path.destination = resolution.next_hop = destination;
  resolution.path.loopback = loopback;
  return resolution;
}

}  // namespace

const Port& Device::port(uint8_t number) const {
  if (number < 1 || number > ports.size()) fail(EINVAL, "{} has no port {}", name, number);
  return ports[number - 1];
}

const Device& NetdevMap::add(wire::DeviceId id, const std::string& name,
                             const std::vector<uint32_t>& netdevs) {
  const Netdev* first = netdevs.empty() ? nullptr : host_.find(netdevs.front());
  Device device{id, name, make_guid(name, first != nullptr ? first->mac : wire::MacAddress{})};
  for (const uint32_t ifindex : netdevs.empty() ? std::vector<uint32_t>{0} : netdevs) {
    Port& port = device.ports.emplace_back(Port{ifindex, GidTable({})});
    port.gids = GidTable(addresses_of(port));
    read_link_state(port);
  }
  return devices_.insert_or_assign(id, std::move(device)).first->second;
}

void NetdevMap::retire(wire::DeviceId id) {
  constexpr uint32_t kNoNetdev = UINT32_MAX;
  for (Port& port : devices_.at(id).ports) port = {kNoNetdev, GidTable({}), port.mtu, false};
}

const Device& NetdevMap::device(wire::DeviceId id) const {
  const auto found = devices_.find(id);
  if (found == devices_.end()) fail(ENODEV, "the device is gone");
  return found->second;
}

std::vector<uint32_t> NetdevMap::netdevs_of(const Port& port) const {
  const auto is_named = [this](uint32_t ifindex) {
    return std::ranges::any_of(devices_, [&](const auto& entry) {
      const auto& ports = entry.second.ports;
      return std::ranges::find(ports, ifindex, &Port::ifindex) != ports.end();
    });
  };
  std::vector<uint32_t> netdevs{port.ifindex};
  for (const auto& [ifindex, netdev] : host_.netdevs()) {
    if (ifindex != port.ifindex && host_.stands_on(ifindex, port.ifindex) && !is_named(ifindex)) {
      netdevs.push_back(ifindex);
    }
  }
  return netdevs;
}

std::vector<Address> NetdevMap::addresses_of(const Port& port) const {
  std::vector<Address> addresses;
  if (port.ifindex == 0) {
    addresses.push_back(kLoopback);  // Even where `lo` is down, as in a new namespace.
    std::ranges::remove_copy(host_.addresses(), std::back_inserter(addresses), kLoopback);
    return addresses;
  }
  for (const uint32_t ifindex : netdevs_of(port)) {
    std::ranges::copy_if(host_.addresses(), std::back_inserter(addresses),
                         [&](const Address& address) { return address.ifindex == ifindex; });
  }
  return addresses;
}

void NetdevMap::read_link_state(Port& port) const {
  if (port.ifindex == 0) {
    port.mtu = kLargestMtu;
    port.is_active = true;
    return;
  }
  const Netdev* netdev = host_.find(port.ifindex);
  const uint8_t mtu = netdev != nullptr ? wire::mtu_code_for_link(netdev->mtu) : 0;
  port.mtu = std::max<uint8_t>(mtu, 1);
  port.is_active = mtu != 0 && netdev->has_carrier();
}

std::vector<PortChange> NetdevMap::update() {
  using enum PortChange::Kind;
  std::vector<PortChange> changes;
  for (auto& [id, device] : devices_) {
    uint8_t number = 0;
    for (Port& port : device.ports) {
      ++number;
      const uint8_t old_mtu = port.mtu;
      const bool was_active = port.is_active;
      read_link_state(port);
      if (port.gids.update(addresses_of(port))) changes.push_back({id, number, kGids});
      if (port.mtu != old_mtu) changes.push_back({id, number, kMtu});
      if (port.is_active != was_active) changes.push_back({id, number, was_active ? kDown : kUp});
    }
  }
  return changes;
}

// A netdev that a device names is that device's, and the host-only device has what remains. All
// of 127/8 and ::1 fall to the first device if no other has them, as in Linux.
std::optional<Resolution> NetdevMap::find_local(const View& view, const Address& local) const {
  for (const bool is_host_only : {false, true}) {
    for (const wire::DeviceId id : view) {
      if (device(id).is_host_only() != is_host_only) continue;
      if (auto found = find_on(device(id), local)) return found;
    }
  }
  if (!local.ip.is_loopback()) return std::nullopt;
  if (local.ip != kLoopback.ip) return find_local(view, kLoopback);
  for (const wire::DeviceId id : view) {
    if (device(id).port(1).gids.entries()[0].ifindex != 0) return from_entry(device(id), 1, 0);
  }
  return std::nullopt;
}

Resolution NetdevMap::locate(const View& view, const Address& local) {
  if (const auto found = find_local(view, local)) return *found;
  const auto address = std::ranges::find(host_.addresses(), local.ip, &Address::ip);
  if (address == host_.addresses().end()) {
    fail(EADDRNOTAVAIL, "{} is not an address of this host", local.ip);
  }
  fail(ENODEV, "{0} is on {1}, which has no RDMA device: add --device netdev={1}", local.ip,
       name_of(address->ifindex));
}

Resolution NetdevMap::resolve(const View& view, const RouteQuery& query) {
  const Gid& destination = query.destination;
  const uint32_t scope = destination.is_link_local() ? query.ifindex : 0;
  const auto own = find_local(view, {destination, scope});
  if (query.source.is_unspecified()) {
    return own ? towards(*own, own->path.source, true) : resolve_remote(view, query);
  }
  const Resolution from =
      locate(view, {query.source, query.source.is_link_local() ? query.ifindex : 0});
  const Device& sender = device(from.path.device);
  if (destination.is_multicast() || is_own(sender, destination, from.path.ifindex)) {
    return towards(from, destination, true);
  }
  if (destination.is_loopback()) return towards(from, from.path.source, true);
  if (sender.is_host_only()) {
    fail(ENETUNREACH, "{} belongs to {}, which reaches only this host, and {} is elsewhere",
         query.source, sender.name, destination);
  }
  // The source has settled the port. If Linux would leave by another, it has to try this one.
  RouteQuery bound = query;
  const auto route = host_.route(query);
  if (!route || route->ifindex != from.path.ifindex) bound.ifindex = from.path.ifindex;
  return resolve_remote({sender.id}, bound);
}

Resolution NetdevMap::resolve_remote(const View& view, const RouteQuery& query) {
  const auto route = host_.route(query);
  if (!route) {
    fail(route.error(), "no route to {}: {}", query.destination, describe_errno(route.error()));
  }
  auto found = find_local(view, {route->source, route->ifindex});
  const bool is_multicast = query.destination.is_multicast();
  if (!found || (device(found->path.device).is_host_only() && !is_multicast)) {
    if (std::ranges::count(host_.addresses(), Address{route->source, route->ifindex}) == 0) {
      fail(EADDRNOTAVAIL, "the route to {} is through {}, but its source address is not there",
           query.destination, name_of(route->ifindex));
    }
    fail(ENODEV,
         "the route to {0} is through {1}, which has no RDMA device: add --device netdev={1}",
         query.destination, name_of(route->ifindex));
  }
  Resolution resolution = towards(*found, query.destination, is_multicast);
  resolution.next_hop = route->next_hop;
  for (const uint32_t mtu : {route->mtu, host_.find(route->ifindex)->mtu}) {
    if (mtu != 0)
      resolution.mtu = std::clamp<uint8_t>(wire::mtu_code_for_link(mtu), 1, resolution.mtu);
  }
  return resolution;
}

Resolution NetdevMap::reply_to(const wire::Path& arrival) {
  const Device& receiver = device(arrival.device);
  auto found = find_on(receiver, {arrival.destination, arrival.ifindex});
  if (!found) found = find_on(receiver, {arrival.destination, 0});
  if (!found) fail(EADDRNOTAVAIL, "{} is not an address of {}", arrival.destination, receiver.name);
  return towards(*found, arrival.source, arrival.loopback);
}

bool NetdevMap::reaches(const Resolution& resolution, bool solicits) {
  if (resolution.path.loopback) return true;
  const Address next_hop{resolution.next_hop, resolution.path.ifindex};
  const Neighbour neighbour = host_.neighbour(next_hop);
  if (solicits && neighbour.state != Neighbour::State::kReachable) Host::solicit(next_hop);
  return neighbour.is_usable();
}

// Multicast takes the loopback to the daemon, which copies it to the members and to the wire.
Resolution NetdevMap::resolve_gids(wire::DeviceId id, uint8_t port, uint8_t gid_index,
                                   const Gid& destination) const {
  const Device& sender = device(id);
  const auto entries = sender.port(port).gids.entries();
  if (gid_index >= entries.size() || entries[gid_index].ifindex == 0) {
    fail(EINVAL, "port {} of {} has no GID at index {}", port, sender.name, gid_index);
  }
  const Resolution from = from_entry(sender, port, gid_index);
  if (destination.is_multicast() || is_own(sender, destination, from.path.ifindex)) {
    return towards(from, destination, true);
  }
  if (sender.is_host_only()) {
    fail(ENETUNREACH,
         "{} reaches only this host, and GID {} is elsewhere: use --device netdev=NAME",
         sender.name, destination);
  }
  if (destination.is_ipv4() != from.path.source.is_ipv4()) {
    fail(EINVAL, "GIDs {} and {} are of different IP versions", from.path.source, destination);
  }
  return towards(from, destination, false);
}

std::string NetdevMap::name_of(uint32_t ifindex) const {
  const Netdev* netdev = host_.find(ifindex);
  return netdev != nullptr ? netdev->name : fmt::format("netdev {}", ifindex);
}

}  // namespace softrnic::netdev
