#include "daemon/wire_port.h"

#include <fmt/format.h>

#include "dataplane/link/socket_options.h"

namespace softrnic::daemon {
namespace {

const netdev::Netdev& find_netdev(netdev::Host& host, const std::string& name) {
  host.refresh();
  if (const netdev::Netdev* netdev = host.find(name)) return *netdev;
  std::vector<std::string_view> names;
  for (const auto& [ifindex, netdev] : host.netdevs()) names.push_back(netdev.name);
  fail(ENODEV, "there is no netdev {}: choose one of {}", name, fmt::join(names, ", "));
}

}  // namespace

WirePort::WirePort(Services& services, const control::DeviceSpec& spec, wire::DeviceId device,
                   uint8_t number) {
  const std::string& name = spec.netdevs[number - 1];
  const bool uses_dpdk = spec.link == control::DeviceSpec::Link::kDpdk;
  if (spec.devargs.empty()) {
    const netdev::Netdev& netdev = find_netdev(services.host, name);
    if (uses_dpdk && !netdev.is_ethernet) {
      fail(EINVAL, "link=dpdk needs an Ethernet netdev, and {} is none: use link=socket", name);
    }
    ifindex_ = netdev.ifindex;
    udp_ = std::make_unique<link::UdpPortGroup>(ifindex_, name);
    // Linux sees the frames of an af_packet port too, and would answer them with ICMP errors.
    if (uses_dpdk) link::discard_input(udp_->daemon_socket());
  }
  if (uses_dpdk) pump_ = std::make_unique<PumpProcess>(services, spec, device, number);
  if (!spec.devargs.empty()) open_twin(services, spec);
}

void WirePort::open_twin(Services& services, const control::DeviceSpec& spec) {
  ifindex_ = find_netdev(services.host, spec.netdevs.front()).ifindex;
  services.host.bring_up(ifindex_);
  for (const auto& prefix : spec.addresses)
    services.host.add_address({prefix.ip, ifindex_}, prefix.length);
  services.host.refresh();
}

}  // namespace softrnic::daemon
