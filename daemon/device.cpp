#include "daemon/device.h"

#include <algorithm>

#include "dataplane/wire/packet.h"

namespace softrnic::daemon {
namespace {

using control::DeviceSpec;
using control::Message;

netdev::Abilities abilities_of(const DeviceSpec& spec) {
  return {.has_v2 = spec.roce != DeviceSpec::Roce::kV1,
          .has_v1 = spec.roce != DeviceSpec::Roce::kV2,
          .builds_frames = spec.link == DeviceSpec::Link::kDpdk && !spec.is_iwarp(),
          .is_iwarp = spec.is_iwarp(),
          .mpa = spec.mpa,
          .gid_layout = spec.is_iwarp() ? wire::GidLayout::kOwn : spec.profile.limits.gid_layout()};
}

}  // namespace

Device::Device(Services& services, Listener& listener, control::DeviceSpec spec, wire::DeviceId id)
    : services_(services),
      listener_(listener),
      spec_(std::move(spec)),
      id_(id),
      link_(services.rings, id, counters_) {
  std::vector<uint32_t> netdevs;
  ports_.reserve(spec_.netdevs.size());
  for (size_t number = 1; number <= spec_.netdevs.size(); ++number) {
    const WirePort& port = ports_.emplace_back(services, spec_, id, number);
    netdevs.push_back(port.ifindex());
    if (spec_.is_iwarp()) continue;
    if (port.pump() != nullptr) {
      link_.add_dpdk_port(port.pump()->slots());
    } else {
      link_.add_udp_port(port.udp()->daemon_socket());
    }
  }
  std::vector<pollfd> sockets;
  link_.add_waits(sockets);
  for (const pollfd& socket : sockets) {
    socket_watches_.emplace_back(services.loop, socket.fd,
                                 [this] { link_.receive_from_sockets(listener_); });
  }
  try {
    const netdev::Device& mapped =
        services.netdevs.add(id, spec_.name, netdevs, abilities_of(spec_));
    sysfs_ = std::make_unique<SysfsDevice>(services.directory.path(), mapped, services.netdevs,
                                           services.host);
  } catch (...) {
    services.netdevs.remove(id);
    throw;
  }
  on_network_changed();
}

void Device::add_counters_to(link::Counters& total) const {
  total.accumulate(counters_);
  for (const Engine& engine : engines_) total.accumulate(engine.lease.counters());
  for (const WirePort& port : ports_) {
    if (port.pump() == nullptr) continue;
    for (const PumpQueue& queue : port.pump()->queues()) total.accumulate(queue.counters());
  }
}

Message Device::attach(const User& user, const link::Capture* capture) {
  const auto engine = engines_.emplace(engines_.end(), services_.slots, user);
  try {
    control::AttachEngine::Reply reply{.slot = engine->lease.slot(),
                                       .device = id_,
                                       .port_count = static_cast<uint8_t>(mapping().ports.size()),
                                       .is_iwarp = spec_.is_iwarp(),
                                       .is_exclusive = spec_.is_exclusive,
                                       .has_capture = capture != nullptr,
                                       .run = user.run,
                                       .limits = spec_.profile.limits,
                                       .guid = mapping().guid};
    std::vector<Fd> fds(control::AttachEngine::kFirstUdpSocket);
    fds[control::AttachEngine::kMemory] = duplicate(services_.memory.file().get());
    fds[control::AttachEngine::kDoorbell] = engine->lease.take_doorbell();
    std::tie(engine->notices, fds[control::AttachEngine::kNotices]) = socket_pair(SOCK_SEQPACKET);
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (ports_[i].pump() != nullptr)
        std::ranges::copy(ports_[i].pump()->slots(), reply.pumps[i].begin());
      if (auto udp = ports_[i].udp_for_engines(mapping().ports[i])) {
        fds.push_back(engine->udp.emplace_back(std::move(udp))->add(reply.slot));
      }
    }
    if (capture != nullptr) fds.push_back(duplicate(capture->socket()));
    engine->watch.emplace(services_.loop, engine->notices.get(),
                          [this, engine] { on_notice(engine); });
    Message message = Message::of(reply);
    message.fds = std::move(fds);
    return message;
  } catch (...) {
    detach(engine);
    throw;
  }
}

std::vector<std::pair<wire::Slot, pid_t>> Device::users() const {
  std::vector<std::pair<wire::Slot, pid_t>> users;
  users.reserve(engines_.size());
  for (const Engine& engine : engines_) users.emplace_back(engine.lease.slot(), engine.user.pid);
  return users;
}

Fd Device::lend_port(Owner owner) {
  if (!spec_.is_exclusive) fail(EINVAL, "{} is not exclusive", spec_.name);
  Fd socket = ports_.front().pump()->lend(owner);
  ports_.front().pump()->tell_interfaces(mapping().port(1));
  return socket;
}

void Device::on_notice(std::list<Engine>::iterator engine) {
  const auto notice = control::receive(engine->notices);
  if (!notice) {
    detach(engine);
  } else if (notice->is<control::FirstPacket>()) {
    listener_.on_first_packet(wire::Qpn(notice->fixed<control::FirstPacket>().qp_number));
  } else if (notice->is<control::StreamEnded>()) {
    listener_.on_stream_ended(notice->fixed<control::StreamEnded>());
  }
}

void Device::detach_all(Owner owner) {
  if (spec_.is_exclusive && !ports_.empty()) ports_.front().pump()->take_back_from(owner);
  for (auto next = engines_.begin(); next != engines_.end();) {
    const auto engine = next++;
    if (engine->user.owner == owner) detach(engine);
  }
}

void Device::detach(std::list<Engine>::iterator engine) {
  const wire::Slot slot = engine->lease.slot();
  // It may have ended its last streams in good order, just before it left.
  while (control::is_readable(engine->notices)) {
    const auto notice = control::receive(engine->notices);
    if (!notice) break;
    if (notice->is<control::StreamEnded>())
      listener_.on_stream_ended(notice->fixed<control::StreamEnded>());
  }
  listener_.on_engine_gone(slot);
  if (const link::LateAck& late = engine->lease.late_ack(); late.is_owed) {
    send(late.path, late.packet);
    flush();
  }
  counters_.accumulate(engine->lease.counters());
  groups_.leave_all(slot);
  for (const auto& udp : engine->udp) udp->remove(slot);
  engines_.erase(engine);
}

bool Device::set_membership(const control::SetMembership& request) {
  const auto has_slot = [&](const Engine& engine) { return engine.lease.slot() == request.slot; };
  if (std::ranges::none_of(engines_, has_slot)) return false;
  if (request.is_member) {
    groups_.join(request.group, request.slot);
  } else {
    groups_.leave(request.group, request.slot);
  }
  return true;
}

bool Device::tell_engine(wire::Slot slot, const Message& notice) const {
  return std::ranges::any_of(engines_, [&](const Engine& engine) {
    return engine.lease.slot() == slot && control::send(engine.notices, notice);
  });
}

void Device::send(const wire::Path& path, ConstBytes packet) {
  if (path.port < 1 || path.port > ports_.size()) return;
  std::byte* buffer = link_.reserve(path, wire::peek_destination(packet), packet.size());
  if (buffer == nullptr) {
    const bool uses_udp = ports_[path.port - 1].udp() != nullptr;
    return counters_.count(uses_udp ? link::LinkKind::kUdp : link::LinkKind::kDpdk,
                           link::Traffic::kTxDropped);
  }
  std::ranges::copy(packet, buffer);
  link_.commit();
}

// A packet that came by the loopback is from one of our engines, and is for the wire as well.
void Device::fan_out(const wire::Path& arrival, ConstBytes packet) {
  for (const wire::Slot member : groups_.members(arrival.destination)) {
    if (!services_.rings.forward(member, arrival, packet)) {
      counters_.count(link::LinkKind::kRing, link::Traffic::kRxDropped);
    }
  }
  const bool fits_one_header =
      arrival.is_v1() || arrival.source.is_ipv4() == arrival.destination.is_ipv4();
  if (arrival.loopback && fits_one_header) {
    wire::Path outward = arrival;
    outward.loopback = false;
    send(outward, packet);
  }
}

void Device::deliver(const wire::Path& arrival, ConstBytes packet) noexcept {
  const wire::Slot slot = wire::peek_destination(packet).slot();
  if (slot == wire::kDaemonSlot) return listener_.deliver(arrival, packet);
  if (!services_.rings.forward(slot, arrival, packet))
    counters_.count(link::LinkKind::kUdp, link::Traffic::kRxDropped);
}

// One for each VLAN of each port. With a macvlan as well as its parent, a frame would arrive twice.
std::vector<uint32_t> Device::multicast_netdevs() const {
  std::vector<uint32_t> netdevs;
  if (spec_.is_iwarp()) return netdevs;
  for (const netdev::Port& port : mapping().ports) {
    std::set<std::vector<const netdev::Netdev*>> seen;
    for (const uint32_t ifindex : port.netdevs) {
      if (seen.insert(services_.host.vlans_between(ifindex, port.ifindex)).second)
        netdevs.push_back(ifindex);
    }
  }
  return netdevs;
}

void Device::on_network_changed() {
  for (size_t i = 0; i < ports_.size(); ++i) ports_[i].follow(mapping().ports[i], *this, counters_);
  groups_.set_netdevs(multicast_netdevs());
  // A netdev may have a new name.
  for (size_t number = 1; number <= mapping().ports.size(); ++number) sysfs_->update_port(number);
}

void Device::on_port_changed(const netdev::PortChange& change) {
  using enum netdev::PortChange::Kind;
  if (!sysfs_) return;
  sysfs_->update_port(change.port);
  if (change.kind == kGids && !spec_.is_iwarp())
    notify_engines({IBV_EVENT_GID_CHANGE, change.port});
  if (change.kind == kUp) notify_engines({IBV_EVENT_PORT_ACTIVE, change.port});
  if (change.kind == kDown) notify_engines({IBV_EVENT_PORT_ERR, change.port});
}

bool Device::is_broken() const {
  if (sysfs_ && is_condemned_) return true;
  return sysfs_ && std::ranges::any_of(ports_, [this](const WirePort& port) {
           return services_.host.find(port.ifindex()) == nullptr ||
                  (port.pump() != nullptr && port.pump()->has_died());
         });
}

// The object stays, as a name in its users' views, but lets go of all that a successor would need.
void Device::remove() {
  notify_engines({IBV_EVENT_DEVICE_FATAL});
  while (!engines_.empty()) detach(engines_.begin());
  sysfs_.reset();
  socket_watches_.clear();
  link_.cut_off();
  ports_.clear();
  groups_.set_netdevs({});
  services_.netdevs.retire(id_);
}

void Device::tell_engines(const Message& notice, wire::RunId run) const {
  for (const Engine& engine : engines_) {
    if (run == 0 || engine.user.run == run) control::send(engine.notices, notice);
  }
}

}  // namespace softrnic::daemon
