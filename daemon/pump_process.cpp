#include "daemon/pump_process.h"

#include <sys/wait.h>

#include <csignal>

#include "control/message.h"
#include "control/spawn.h"
#include "dataplane/wire/frame.h"

namespace softrnic::daemon {
namespace {

using control::Message;

constexpr Duration kStartPatience = 60s;  // Some NICs take many seconds to reset and train.
constexpr Duration kStopPatience = 5s;

}  // namespace

PumpProcess::Child::~Child() {
  if (pid == 0) return;
  socket.reset();
  const Fd process(sys::pidfd_open(pid));
  if (process && !control::is_readable(process, kStopPatience)) ::kill(pid, SIGKILL);
  ::waitpid(pid, nullptr, 0);
}

PumpProcess::PumpProcess(Services& services, const control::DeviceSpec& spec, wire::DeviceId device,
                         uint8_t port)
    : services_(services), lease_(services.slots) {
  const std::string program = services.installation.pump();
  if (::access(program.c_str(), X_OK) != 0) {
    fail(ENOENT, "link=dpdk needs {}: build with DPDK, or use link=socket", program);
  }
  Fd theirs;
  std::tie(child_.socket, theirs) = socket_pair(SOCK_SEQPACKET);
  child_.pid = control::spawn({program, services.directory.path()}, {&theirs});
  theirs.reset();

  Message start = Message::of(control::PumpStart{slot(), device, port},
                              control::bytes_of_text(spec.to_string()));
  start.fds.push_back(duplicate(services.memory.file().get()));
  start.fds.push_back(lease_.take_doorbell());
  const bool answers =
      send(child_.socket, start) && control::is_readable(child_.socket, kStartPatience);
  const auto answer = answers ? control::receive(child_.socket) : std::nullopt;
  if (!answer) {
    fail(EIO, "the DPDK pump of {} did not start: set SOFTRNIC_LOG=info to see why", spec.name);
  }
  answer->throw_if_failure();
  watch_.emplace(services.loop, child_.socket.get(), [this] { on_readable(); });
}

const netdev::Netdev* PumpProcess::vlan_of(uint32_t ifindex) const {
  const auto vlans = services_.host.vlans_between(ifindex, ifindex_);
  return vlans.empty() ? nullptr : vlans.front();
}

void PumpProcess::tell_interfaces(const netdev::Port& port) {
  ifindex_ = port.ifindex;
  std::vector<link::Interface> interfaces;
  for (const uint32_t ifindex : port.netdevs) {
    const netdev::Netdev* netdev = services_.host.find(ifindex);
    if (netdev == nullptr || !netdev->is_up()) continue;
    const netdev::Netdev* vlan = vlan_of(ifindex);
    interfaces.push_back({ifindex, netdev->mac, vlan != nullptr ? vlan->vlan : uint16_t{0}});
  }
  const netdev::Netdev* own = services_.host.find(ifindex_);
  send(child_.socket, Message::of(control::PumpInterfaces{own != nullptr ? own->mtu : 0},
                                  std::as_bytes(std::span(interfaces))));
}

void PumpProcess::on_readable() {
  const auto message = control::receive(child_.socket);
  if (!message) {
    watch_.reset();
  } else if (message->is<control::NextHopQuery>()) {
    send(child_.socket, Message::of(find_next_hop(message->fixed<control::NextHopQuery>().key)));
  }
}

std::optional<wire::MacAddress> PumpProcess::find_mac(const link::NextHopKey& key) {
  if (key.destination.is_multicast()) return multicast_mac(key.destination);
  netdev::Host& host = services_.host;
  const auto route = host.route({key.destination, key.source, key.ifindex, key.traffic_class});
  if (!route) return std::nullopt;
  // Linux sees none of these packets, so it would never check on this neighbour by itself.
  const netdev::Address next_hop{route->next_hop, key.ifindex};
  const netdev::Neighbour neighbour = host.neighbour(next_hop);
  if (neighbour.state != netdev::Neighbour::State::kReachable) netdev::Host::solicit(next_hop);
  if (neighbour.is_usable()) return neighbour.mac;
  // The default GID of a RoCE v1 NIC need not be an IPv6 address of its host.
  return key.version == wire::RoceVersion::kV1 ? embedded_mac(key.destination) : std::nullopt;
}

control::NextHopAnswer PumpProcess::find_next_hop(const link::NextHopKey& key) {
  const netdev::Netdev* netdev = services_.host.find(key.ifindex);
  const auto mac = netdev != nullptr ? find_mac(key) : std::nullopt;
  if (!mac) return {key};
  link::NextHop hop{netdev->mac, *mac};
  if (const netdev::Netdev* vlan = vlan_of(key.ifindex)) {
    hop.vlan = vlan->vlan;
    hop.priority = vlan->vlan_priorities[wire::priority_for_tos(key.traffic_class)];
  }
  return {key, hop, true};
}

}  // namespace softrnic::daemon
