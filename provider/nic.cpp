#include "provider/nic.h"

#include "base/log.h"
#include "provider/process.h"

namespace softrnic::provider {
namespace {

using control::AttachEngine;
using control::Message;

Message attach(const std::string& device_name) {
  return Process::get().daemon().exchange(
      Message::of(AttachEngine{}, control::bytes_of_text(device_name)));
}

}  // namespace

Nic::Links::Links(const AttachEngine::Reply& identity, std::vector<Fd>& fds)
    : memory(std::move(fds.at(AttachEngine::kMemory))),
      rings(memory, identity.slot, std::move(fds.at(AttachEngine::kDoorbell))),
      device(rings, identity.device, rings.counters()),
      notices(std::move(fds.at(AttachEngine::kNotices))) {
  size_t next_socket = AttachEngine::kFirstUdpSocket;
  for (const wire::Slot pump : std::span(identity.pumps).first(identity.port_count)) {
    if (pump != 0) {
      device.add_dpdk_port(pump);
    } else if (next_socket < fds.size()) {
      device.add_udp_port(std::move(fds[next_socket++]));
    }
  }
}

Nic::Nic(const std::string& device_name) : Nic(Process::get().daemon(), attach(device_name)) {
  progress_ = std::make_unique<Progress>(engine_, links_->rings, links_->device,
                                         links_->notices.get(), [this] { return on_notice(); });
  Process::get().add(*this);
}

Nic::Nic(control::Client& daemon, Message attachment)
    : daemon_(daemon),
      identity_(attachment.fixed<AttachEngine::Reply>()),
      async_events_(std::make_shared<EventQueue>(EventQueue::Kind::kAsync)),
      links_(std::make_unique<Links>(identity_, attachment.fds)),
      engine_(identity_.slot, links_->device, links_->rings.counters(), *this,
              unpredictable_seed()) {}

Nic::~Nic() {
  Process::get().remove(*this);
  progress_.reset();
}

void Nic::require_own() const {
  if (is_orphan_) fail(EPERM, "the object belongs to the process that this one was forked from");
}

void Nic::become_orphan() noexcept {
  is_orphan_ = true;
  links_.reset();
}

control::QueryPort::Reply Nic::query_port(uint8_t port) {
  require_own();
  return daemon_.call(control::QueryPort{identity_.device, port});
}

queue::Route Nic::resolve(const ibv_ah_attr& address) {
  require_own();
  if (address.is_global == 0) {
    fail(EINVAL, "RoCE has no LIDs: the address needs is_global and a GID (many tools take -g 0)");
  }
  const ibv_global_route& grh = address.grh;
  const auto found = daemon_.call(control::ResolvePath{
      identity_.device, address.port_num, grh.sgid_index, wire::Gid::from_raw(&grh.dgid)});
  wire::Path path = found.path;
  path.traffic_class = grh.traffic_class;
  path.flow_label = wire::Be24(grh.flow_label & 0xf'ffff);
  // Programs written for one InfiniBand subnet say 0 or 1, and Linux lets them cross routers.
  if (grh.hop_limit > (path.destination.is_multicast() ? 0 : 1)) path.hop_limit = grh.hop_limit;
  return {path, found.mtu};
}

void Nic::set_membership(const wire::Gid& group, bool is_member) {
  if (!is_fatal_) daemon_.call(control::SetMembership{identity_.slot, group, is_member});
}

void Nic::on_completion_event(void* owner) noexcept {
  auto& source = *static_cast<EventSource*>(owner);
  if (source.channel) source.channel->push(source);
}

void Nic::on_async_event(ibv_event_type type, void* owner) noexcept {
  for (auto* source = static_cast<EventSource*>(owner); source != nullptr; source = source->next) {
    if (source->element != nullptr) async_events_->push(*source, type);
  }
}

void Nic::on_first_packet(uint32_t qp_number) noexcept {
  send(links_->notices, Message::of(control::FirstPacket{qp_number}));
}

bool Nic::on_notice() noexcept {
  const auto notice = control::receive(links_->notices);
  const auto event = notice ? notice->fixed<control::DeviceEvent>() : control::DeviceEvent{};
  async_events_->push_port_event(event.event, event.port);
  if (event.event != IBV_EVENT_DEVICE_FATAL) return true;

  log::error("{}",
             notice ? "the device has lost its netdev or its DPDK pump" : "the daemon is gone");
  is_fatal_ = true;
  const std::lock_guard lock(*progress_);
  engine_.fail_all(Clock::now());
  links_->device.cut_off();
  return false;
}

}  // namespace softrnic::provider
