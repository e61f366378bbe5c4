#include "daemon/report.h"

#include <nlohmann/json.hpp>

namespace softrnic::daemon {
namespace {

using Json = nlohmann::ordered_json;

Json netdev_name(const netdev::Host& host, uint32_t ifindex) {
  const netdev::Netdev* netdev = host.find(ifindex);
  return netdev != nullptr ? Json(netdev->name) : Json();
}

Json describe_port(const netdev::Host& host, const netdev::Port& port, size_t number) {
  Json gids = Json::array();
  for (size_t index = 0; index < port.gids.entries().size(); ++index) {
    const netdev::Address& entry = port.gids.entries()[index];
    if (entry.ifindex == 0) continue;
    gids.push_back({{"index", index},
                    {"address", to_text(entry.ip).data()},
                    {"type", "v2"},
                    {"netdev", netdev_name(host, entry.ifindex)}});
  }
  return {{"port", number},
          {"netdev", netdev_name(host, port.ifindex)},
          {"state", port.is_active ? "active" : "down"},
          {"mtu", wire::mtu_bytes(port.mtu)},
          {"gids", gids}};
}

void add_counters(Json& json, const Device& device) {
  link::Counters total;
  device.add_counters_to(total);
  for (size_t kind = 0; kind < link::kLinkNames.size(); ++kind) {
    for (size_t i = 0; i < link::kTrafficNames.size(); ++i) {
      json["links"][std::string(link::kLinkNames[kind])][std::string(link::kTrafficNames[i])] =
          total.of(static_cast<link::LinkKind>(kind), static_cast<link::Traffic>(i));
    }
  }
  for (size_t i = 0; i < link::kCounterNames.size(); ++i) {
    json["counters"][std::string(link::kCounterNames[i])] = total[static_cast<link::Counter>(i)];
  }
}

Json describe_device(const netdev::Host& host, const Device& device) {
  const control::DeviceSpec& spec = device.spec();
  const char* link = spec.link == control::DeviceSpec::Link::kDpdk ? "dpdk" : "socket";
  Json json{{"name", spec.name},
            {"transport", "roce"},
            {"link", spec.netdevs.empty() ? "host-only" : link},
            {"guid", fmt::format("{:016x}", device.mapping().guid)},
            {"spec", spec.to_string()}};
  for (size_t number = 1; const netdev::Port& port : device.mapping().ports) {
    json["ports"].push_back(describe_port(host, port, number++));
  }
  add_counters(json, device);
  return json;
}

void add_cm_ids(Json& report, const cm::Manager& manager) {
  report["listeners"] = Json::array();
  report["connections"] = Json::array();
  for (const auto& [handle, id] : manager.ids()) {
    Json entry{{"address", to_text(id.local.ip).data()}, {"port", id.local.port}};
    if (id.state == cm::Id::State::kListening) report["listeners"].push_back(entry);
    if (!id.has_connection()) continue;
    entry["peer_address"] = to_text(id.remote.ip).data();
    entry["peer_port"] = id.remote.port;
    report["connections"].push_back(entry);
  }
}

std::vector<Device*> devices_in(Fabric& fabric, const Fabric::View* view) {
  fabric.follow_host();
  if (view == nullptr) return fabric.devices();
  std::vector<Device*> devices;
  for (const auto& device : view->devices) {
    if (device->sysfs() != nullptr) devices.push_back(device.get());
  }
  return devices;
}

std::string to_string(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string describe(Fabric& fabric, const Fabric::View* view) {
  Json report{{"fabric", fabric.services().directory.fabric()}, {"devices", Json::array()}};
  for (const Device* device : devices_in(fabric, view)) {
    report["devices"].push_back(describe_device(fabric.services().host, *device));
  }
  add_cm_ids(report, fabric.manager());
  return to_string(report);
}

std::string describe_route(Fabric& fabric, const Fabric::View* view,
                           const control::DescribeRoute& request) {
  netdev::View ids;
  for (const Device* device : devices_in(fabric, view)) ids.push_back(device->id());
  netdev::NetdevMap& netdevs = fabric.services().netdevs;
  const netdev::Resolution route =
      netdevs.resolve(ids, {request.destination, request.source, request.scope, request.tos});
  return to_string({{"destination", to_text(request.destination).data()},
                    {"source", to_text(route.path.source).data()},
                    {"netdev", netdev_name(fabric.services().host, route.path.ifindex)},
                    {"device", netdevs.device(route.path.device).name},
                    {"port", route.path.port},
                    {"gid_index", route.gid_index},
                    {"next_hop", to_text(route.next_hop).data()},
                    {"mtu", wire::mtu_bytes(route.mtu)}});
}

}  // namespace softrnic::daemon
