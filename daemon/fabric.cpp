#include "daemon/fabric.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"

namespace softrnic::daemon {
namespace {

// An unused device stays this long at most, to repeat a DREQ that was lost, or to
// deliver the end of a stream.
constexpr Duration kLinger = 2s;

}  // namespace

netdev::View Fabric::View::ids() const {
  netdev::View ids;
  for (const auto& device : devices) ids.push_back(device->id());
  return ids;
}

Fabric::Fabric(Services& services)
    : services_(services),
      testbed_(services, [this] { return devices(); }),
      fault_link_(outlet_, services.memory.faults(),
                  {.capture_of = [this](wire::RunId run) { return testbed_.capture_of(run); }}),
      tcp_(services.loop, testbed_, [this](wire::Qpn qp) { return ask_to_close(qp); }),
      ib_(services.netdevs, *this, unpredictable_seed),
      mpa_(services.netdevs, tcp_),
      manager_(services.netdevs, ib_, unpredictable_seed()),
      host_watch_(services.loop, services.host.change_fd(), [this] { follow_host(); }),
      doorbell_watch_(services.loop, services.rings.doorbell(),
                      [this] { services_.rings.silence_doorbell(); }) {
  manager_.add_iwarp(mpa_);
}

std::vector<Device*> Fabric::devices() const {
  std::vector<Device*> present;
  for (const auto& [id, entry] : devices_) {
    if (entry.device->sysfs() != nullptr) present.push_back(entry.device.get());
  }
  return present;
}

void Fabric::keep(const std::vector<control::DeviceSpec>& specs) {
  kept_ = make_view(specs);
  kept_specs_ = specs;
}

std::shared_ptr<const Fabric::View> Fabric::open_view(std::string_view specs) {
  // Made anew, in case a device has been removed since.
  if (specs.empty() && kept_) return kept_ = make_view(kept_specs_);
  const auto wanted = control::decode_specs(specs);
  // A shared daemon has privileges that its clients lack, and does not lend them out.
  for (const control::DeviceSpec& spec : wanted) {
    if (services_.directory.is_shared() && !spec.netdevs.empty() &&
        std::ranges::count(kept_specs_, spec) == 0) {
      fail(EPERM, "fabric '{}' is shared and has no device '{}': leave out --device to get its own",
           services_.directory.fabric(), spec.to_string());
    }
  }
  return make_view(wanted);
}

std::shared_ptr<const Fabric::View> Fabric::make_view(
    const std::vector<control::DeviceSpec>& specs) {
  follow_host();
  auto view = std::make_shared<View>();
  std::vector<const SysfsDevice*> files;
  files.reserve(specs.size());
  for (const control::DeviceSpec& spec : specs) {
    files.push_back(view->devices.emplace_back(open_device(spec))->sysfs());
  }
  std::erase_if(views_, [](const auto& entry) { return entry.second.expired(); });
  if (auto known = views_[view->ids()].lock()) return known;
  view->sysfs = std::make_unique<SysfsView>(
      fmt::format("{}/views/{}", services_.directory.path(), fmt::join(view->ids(), "-")), files);
  views_[view->ids()] = view;
  return view;
}

std::shared_ptr<Device> Fabric::open_device(const control::DeviceSpec& spec) {
  for (const Device* device : devices()) {
    if (device->spec() == spec) return devices_.at(device->id()).device;
  }
  make_way_for(spec);
  const wire::DeviceId id = new_device_id();
  Device::Listener& listener = *this;
  return (devices_[id] = {std::make_shared<Device>(services_, listener, spec, id)}).device;
}

void Fabric::make_way_for(const control::DeviceSpec& spec) {
  for (const Device* device : devices()) {
    const control::DeviceSpec& other = device->spec();
    const auto contested = spec.contested_netdev(other);
    if (other.name != spec.name && !contested) continue;
    if (devices_.at(device->id()).is_used()) {
      fail(EBUSY, "{} is in use as '{}': give that same SPEC to join it, or end its programs",
           other.name == spec.name ? "device " + spec.name : "netdev " + contested.value_or(""),
           other.to_string());
    }
    devices_.erase(device->id());
  }
}

wire::DeviceId Fabric::new_device_id() {
  if (devices_.size() > UINT8_MAX)
    fail(ENOSPC, "a fabric has at most 256 devices: use another --fabric");
  while (devices_.contains(++last_device_id_)) {
  }
  return last_device_id_;
}

void Fabric::follow_host() {
  services_.host.refresh();
  spread_news();
}

void Fabric::spread_news() {
  if (!services_.host.take_news()) return;
  const auto changes = services_.netdevs.update();
  for (const netdev::PortChange& change : changes)
    devices_.at(change.device).device->on_port_changed(change);
  for (Device* device : devices()) device->on_network_changed();
  collect_devices(Clock::now());
  if (!changes.empty()) manager_.on_addresses_changed();
}

void Fabric::send(const wire::Path& path, ConstBytes packet) {
  std::byte* buffer = fault_link_.reserve(path, wire::kManagementQp, packet.size());
  if (buffer == nullptr) return;
  std::ranges::copy(packet, buffer);
  fault_link_.commit();
  fault_link_.flush();
}

std::byte* Fabric::Outlet::reserve(const wire::Path& to, wire::Qpn /*destination*/,
                                   size_t /*size*/) noexcept {
  path = to;
  return packet.data();
}

void Fabric::Outlet::commit() noexcept {
  if (path.loopback) {
    fabric.loopback_.emplace_back(path, packet);
  } else if (const auto found = fabric.devices_.find(path.device); found != fabric.devices_.end()) {
    found->second.device->send(path, packet);
  }
}

void Fabric::on_concern(wire::RunId run) {
  const auto [path, packet] = std::exchange(uncaptured_, {});
  link::Capture* capture = testbed_.capture_of(run);
  if (path != nullptr && path->run != run && capture != nullptr) capture->add_packet(*path, packet);
}

bool Fabric::ask_to_close(wire::Qpn qp) const {
  const auto notice = control::Message::of(control::CloseStream{qp.value()});
  return std::ranges::any_of(devices_, [&](const auto& entry) {
    return entry.second.device->tell_engine(qp.slot(), notice);
  });
}

void Fabric::deliver_loopback() {
  for (; !loopback_.empty(); loopback_.pop_front())
    deliver(loopback_.front().first, loopback_.front().second);
}

void Fabric::deliver(const wire::Path& arrival, ConstBytes packet) noexcept try {
  const auto found = devices_.find(arrival.device);
  if (found == devices_.end()) return;
  Device& device = *found->second.device;
  const wire::Qpn destination = wire::peek_destination(packet);
  if (destination == wire::kMulticastQp) {
    device.fan_out(arrival, packet);
  } else if (destination != wire::kManagementQp || device.spec().is_iwarp()) {
    device.count(link::Counter::kDroppedNoQp);
  } else if (arrival.is_corrupt) {
    device.count(link::Counter::kDroppedBadIcrc);
  } else if (!device.mapping().is_held_down) {
    uncaptured_ = {&arrival, packet};
    if (!ib_.receive(arrival, packet, Clock::now())) device.count(link::Counter::kDroppedMalformed);
    uncaptured_ = {};
  }
} catch (const std::exception& error) {
  uncaptured_ = {};
  log::error("a packet from {} was lost: {}", arrival.source, error.what());
}

Instant Fabric::poll() {
  const Instant now = Clock::now();
  Instant next = testbed_.run_timers(now);
  spread_news();
  services_.rings.want_doorbell(true);
  if (services_.rings.receive(*this) > 0) next = now;
  fault_link_.flush();
  manager_.run_timers(now);
  ib_.run_timers(now);
  mpa_.run_timers(now);
  next = std::min(next, tcp_.run_timers(now));
  services_.slots.run_timers(now);
  deliver_loopback();
  services_.rings.flush();
  for (Device* device : devices()) {
    device->flush();
    if (device->has_backlog()) next = std::min(next, now + 1ms);
  }
  next = std::min(next, collect_devices(now));
  return std::min({next, manager_.next_deadline(), ib_.next_deadline(), mpa_.next_deadline(),
                   services_.slots.next_deadline(), fault_link_.next_deadline()});
}

Instant Fabric::collect_devices(Instant now) {
  Instant next = kNever;
  for (auto it = devices_.begin(); it != devices_.end();) {
    auto& [id, entry] = *it;
    if (entry.device->is_broken()) {
      log::error("{} is removed: it has lost its netdev or its DPDK pump, or a fault says so",
                 entry.device->spec().name);
      manager_.on_device_removed(id, now);
      entry.device->remove();
    }
    entry.linger_until = entry.is_used() ? kNever : std::min(entry.linger_until, now + kLinger);
    if (!entry.is_used() &&
        (now >= entry.linger_until || !(ib_.is_disconnecting() || tcp_.is_delivering()))) {
      it = devices_.erase(it);
    } else {
      next = std::min(next, entry.linger_until);
      ++it;
    }
  }
  return next;
}

}  // namespace softrnic::daemon
