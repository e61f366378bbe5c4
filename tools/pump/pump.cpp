#include "tools/pump/pump.h"

#include "base/scheduling.h"
#include "control/device_spec.h"
#include "control/pump_protocol.h"
#include "dataplane/wire/packet.h"

namespace softrnic::tools {
namespace {

using control::Message;
using Roce = control::DeviceSpec::Roce;
using link::LinkKind;
using link::Traffic;

constexpr Duration kChoresInterval = 200us;
constexpr Duration kSpinTime = 20us;
constexpr Duration kLongestNap = 1ms;
constexpr Duration kFarewell = 500ms;

link::dpdk::DpdkLink::Config link_config(const Message& start, const std::string& scratch) {
  const auto fixed = start.fixed<control::PumpStart>();
  const auto spec = control::DeviceSpec::parse(start.text<control::PumpStart>());
  return {spec.netdevs.at(fixed.port - 1), spec.devargs,          scratch, fixed.device, fixed.port,
          spec.roce != Roce::kV1,          spec.roce != Roce::kV2};
}

}  // namespace

Pump::Pump(const Fd& daemon, Message start, const std::string& scratch)
    : daemon_(daemon),
      memory_(std::move(start.fds.at(0))),
      rings_(memory_, start.fixed<control::PumpStart>().slot, std::move(start.fds.at(1))),
      port_(link_config(start, scratch), rings_.counters(), [this](const link::NextHopKey& key) {
        send(daemon_, Message::of(control::NextHopQuery{key}));
      }) {}

void Pump::ToWire::deliver(const wire::Path& path, ConstBytes packet) noexcept {
  std::byte* buffer = pump.port_.reserve(path, wire::peek_destination(packet), packet.size());
  if (buffer == nullptr) return pump.rings_.counters().count(LinkKind::kDpdk, Traffic::kTxDropped);
  std::memcpy(buffer, packet.data(), packet.size());
  pump.port_.commit();
}

void Pump::ToRings::deliver(const wire::Path& arrival, ConstBytes packet) noexcept {
  if (!pump.rings_.forward(wire::peek_destination(packet).slot(), arrival, packet)) {
    pump.rings_.counters().count(LinkKind::kDpdk, Traffic::kRxDropped);
  }
}

// While the port is full the rings are left unread, which holds their writers back.
size_t Pump::move_packets() noexcept {
  size_t moved = port_.has_backlog() ? 0 : rings_.receive(to_wire_);
  port_.flush();
  moved += port_.receive(to_rings_);
  rings_.flush();
  return moved;
}

void Pump::run() {
  ask_for_prompt_wakeups();
  take_message();  // The interfaces, without which no packet has a way.
  Instant last_packet;
  Instant next_chores;
  while (!is_dismissed_) {
    const bool has_moved = move_packets() > 0;
    const Instant now = Clock::now();
    if (has_moved) last_packet = now;
    const Duration idle = now - last_packet;
    if (idle < kSpinTime && now < next_chores) continue;

    Instant deadline = port_.maintain(now);
    if (idle < kSpinTime) {
      deadline = now;
    } else {
      // A port that cannot wake us is looked at less often the longer it has been quiet.
      if (port_.rx_fd() < 0 || port_.has_backlog()) {
        deadline = std::min(deadline, now + std::min(idle / 4, kLongestNap));
      }
      rings_.want_doorbell(true);
      if (move_packets() > 0) deadline = last_packet = now;
    }
    wait(std::min(deadline, port_.maintain(now)));
    rings_.want_doorbell(false);
    next_chores = Clock::now() + kChoresInterval;
  }
  for (const Instant give_up = Clock::now() + kFarewell; Clock::now() < give_up;) {
    if (!port_.has_backlog() && rings_.receive(to_wire_) == 0) break;
    port_.flush();
  }
}

void Pump::wait(Instant deadline) {
  std::array<pollfd, 4> fds{{{daemon_.get(), POLLIN},
                             {rings_.doorbell(), POLLIN},
                             {port_.twin_fd(), POLLIN},
                             {port_.rx_fd(), POLLIN}}};
  if (sys::poll_until(fds, deadline) <= 0) return;
  const auto& [daemon, doorbell, twin, port] = fds;
  if (daemon.revents != 0) take_message();
  if (doorbell.revents != 0) rings_.silence_doorbell();
  if ((twin.revents & POLLIN) != 0) port_.forward_from_twin();
  if ((port.revents & POLLERR) != 0) {  // The netdev went down. Reading the error clears it.
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(port.fd, SOL_SOCKET, SO_ERROR, &error, &size);
  }
}

void Pump::take_message() {
  const auto message = control::receive(daemon_);
  if (!message) {
    is_dismissed_ = true;
  } else if (message->is<control::NextHopAnswer>()) {
    const auto answer = message->fixed<control::NextHopAnswer>();
    if (answer.is_known) port_.set_next_hop(answer.key, answer.hop);
  } else if (message->is<control::PumpInterfaces>()) {
    const ConstBytes bytes = message->tail<control::PumpInterfaces>();
    std::vector<link::Interface> interfaces(bytes.size() / sizeof(link::Interface));
    std::ranges::copy(bytes, std::as_writable_bytes(std::span(interfaces)).begin());
    port_.set_interfaces(std::move(interfaces), message->fixed<control::PumpInterfaces>().mtu);
  }
}

}  // namespace softrnic::tools
