#include "daemon/pump_process.h"

#include <sys/wait.h>

#include <csignal>

#include "control/message.h"
#include "control/spawn.h"

namespace softrnic::daemon {
namespace {

using control::Message;

constexpr Duration kStartPatience = 60s;  // Some NICs take many seconds to reset and train.
constexpr Duration kStopPatience = 5s;

wire::MacAddress multicast_mac(const wire::Gid& group) {  // RFC 1112, 6.4 and RFC 2464, 7
  const auto low = group.ipv4();
  if (group.is_ipv4())
    return {0x01, 0x00, 0x5e, static_cast<uint8_t>(low[1] & 0x7f), low[2], low[3]};
  return {0x33, 0x33, low[0], low[1], low[2], low[3]};
}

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

void PumpProcess::tell_interfaces(const std::vector<uint32_t>& netdevs) {
  std::vector<link::Interface> interfaces;
  for (const uint32_t ifindex : netdevs) {
    const netdev::Netdev* netdev = services_.host.find(ifindex);
    if (netdev != nullptr && netdev->is_up())
      interfaces.push_back({ifindex, netdev->mac, netdev->vlan});
  }
  const netdev::Netdev* own = services_.host.find(netdevs.front());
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

control::NextHopAnswer PumpProcess::find_next_hop(const link::NextHopKey& key) {
  netdev::Host& host = services_.host;
  const netdev::Netdev* netdev = host.find(key.ifindex);
  if (netdev == nullptr) return {key};
  if (key.destination.is_multicast()) {
    return {key, {netdev->mac, multicast_mac(key.destination), netdev->vlan}, true};
  }
  const auto route = host.route({key.destination, key.source, key.ifindex, key.traffic_class});
  if (!route) return {key};
  // Linux sees none of these packets, so it would never check on this neighbour by itself.
  const netdev::Address next_hop{route->next_hop, key.ifindex};
  const netdev::Neighbour neighbour = host.neighbour(next_hop);
  if (neighbour.state != netdev::Neighbour::State::kReachable) netdev::Host::solicit(next_hop);
  return {key, {netdev->mac, neighbour.mac, netdev->vlan}, neighbour.is_usable()};
}

}  // namespace softrnic::daemon
