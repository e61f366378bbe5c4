#include "provider/runtime/nic.h"

#include "base/log.h"
#include "provider/check/requests.h"
#include "provider/runtime/boundary.h"
#include "provider/runtime/process.h"

namespace softrnic::provider {
namespace {

using control::AttachEngine;
using control::Message;

Message attach(const std::string& device_name) {
  return Process::get().daemon().exchange(
      Message::of(AttachEngine{}, control::bytes_of_text(device_name)));
}

}  // namespace

Datapath::Attachment::Attachment(const std::string& device, const AttachEngine::Reply& reply,
                                 std::vector<Fd> fds)
    : memory(std::move(fds.at(AttachEngine::kMemory))),
      rings(memory, reply.slot, std::move(fds.at(AttachEngine::kDoorbell))),
      notices(std::move(fds.at(AttachEngine::kNotices))),
      udp_sockets(std::make_move_iterator(fds.begin() + AttachEngine::kFirstUdpSocket),
                  std::make_move_iterator(fds.end() - (reply.has_capture ? 1 : 0))),
      capture(reply.has_capture ? std::move(fds.back()) : Fd()),
      exclusive_port(reply.is_exclusive ? &Process::get().take_port(device) : nullptr) {}

Nic::Nic(const std::string& device_name)
    : Nic(Process::get().daemon(), device_name, attach(device_name)) {
  if (is_strict_) datapath_->engine().keys().set_watcher(watch::requests::on_device_access);
  progress_ = std::make_unique<Progress>(*datapath_, *attachment_, [this] { return on_notice(); });
  progress_->start();
  Process::get().add(*this);
}

Nic::Nic(control::Client& daemon, const std::string& device_name, Message attachment)
    : daemon_(daemon),
      identity_(attachment.fixed<AttachEngine::Reply>()),
      async_events_(std::make_shared<EventQueue>(EventQueue::Kind::kAsync)),
      attachment_(std::make_unique<Datapath::Attachment>(device_name, identity_,
                                                         std::move(attachment.fds))),
      datapath_(identity_.is_iwarp ? Datapath::for_iwarp(identity_, *attachment_, *this)
                                   : Datapath::for_roce(identity_, *attachment_, *this)) {}

Nic::~Nic() {
  Process::get().remove(*this);
  if (progress_) progress_->stop();  // It is missing if the constructor has failed.
}

void Nic::require_own() const {
  if (is_orphan_) fail(EPERM, "the object belongs to the process that this one was forked from");
}

void Nic::require(Limits::Name limit, uint64_t wanted) const {
  const uint32_t most = identity_.limits[limit];
  if (most == Limits::kNone || wanted <= most) return;
  if (most == 0) fail(EOPNOTSUPP, "the device's profile has no {}", Limits::label(limit));
  fail(EINVAL, "{} is above the profile's {} of {}", wanted, Limits::label(limit), most);
}

void Nic::fail_on_demand(link::FaultRule::Action action) const {
  if (attachment_->memory.faults().strikes(action, identity_.run, identity_.device))
    fail(ENOMEM, "a fault makes this call fail");
}

void Nic::become_orphan() noexcept {
  is_orphan_ = true;
  datapath_->abandon();
  attachment_.reset();
}

void Nic::connect_qp(const control::StreamOffer& offer, Fd socket) {
  const std::lock_guard lock(*progress_);
  datapath_->connect_qp(offer, std::move(socket));
}

control::QueryPort::Reply Nic::query_port(uint8_t port) {
  require_own();
  return daemon_.call(control::QueryPort{identity_.device, port});
}

queue::Route Nic::resolve(const ibv_ah_attr& address) {
  require_own();
  if (identity_.is_iwarp) fail(EOPNOTSUPP, "iWARP has no address handles");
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
  if (type == IBV_EVENT_CQ_ERR && is_strict_)
    watch::requests::on_overrun(
        *static_cast<const ibv_cq*>(static_cast<EventSource*>(owner)->element));
  for (auto* source = static_cast<EventSource*>(owner); source != nullptr; source = source->next) {
    if (source->element != nullptr) async_events_->push(*source, type);
  }
}

void Nic::on_first_packet(uint32_t qp_number) noexcept {
  send(attachment_->notices, Message::of(control::FirstPacket{qp_number}));
}

void Nic::list_qps(const Fd& asker) {
  const auto all = with_engine([](queue::Engine& engine) {
    std::vector<control::ListQps::Qp> qps;
    for (queue::WorkQueues* qp : engine.qps()) {
      const ibv_qp_attr attributes = qp->query();
      qps.push_back({wire::Gid::from_raw(&attributes.ah_attr.grh.dgid), qp->number().value(),
                     attributes.dest_qp_num,
                     static_cast<uint32_t>(qp->send_queue().tail() - qp->send_queue().head()),
                     static_cast<uint32_t>(qp->posted_receives()),
                     static_cast<uint8_t>(qp->config().type), static_cast<uint8_t>(qp->state())});
    }
    return qps;
  });
  constexpr size_t kPerMessage = 1024;
  std::array<pollfd, 1> room{{{asker.get(), POLLOUT}}};
  for (size_t first = 0; first < all.size(); first += kPerMessage) {
    const auto part = std::span(all).subspan(first, std::min(kPerMessage, all.size() - first));
    if (sys::poll_until(room, Clock::now() + 100ms) != 1) return;
    send(asker, Message::of(control::ListQps{}, std::as_bytes(part)));
  }
}

bool Nic::on_notice() noexcept {
  const auto notice = control::receive(attachment_->notices);
  if (notice && notice->is<control::CloseStream>()) {
    const std::lock_guard lock(*progress_);
    datapath_->close_qp(notice->fixed<control::CloseStream>().qp_number);
    return true;
  }
  if (notice && notice->is<control::FailQp>()) {
    const std::lock_guard lock(*progress_);
    datapath_->engine().fail_qp(notice->fixed<control::FailQp>().qp_number, Clock::now());
    return true;
  }
  if (notice && notice->is<control::ListQps>()) {
    status_of("softrnic stat", [&] { list_qps(notice->fds.at(0)); });
    return true;
  }
  if (notice && !notice->is<control::DeviceEvent>()) return true;  // A descriptor did not fit.
  const auto event = notice ? notice->fixed<control::DeviceEvent>() : control::DeviceEvent{};
  async_events_->push_port_event(event.event, event.port);
  if (event.event != IBV_EVENT_DEVICE_FATAL) return true;

  log::error(
      "{}",
      notice ? "the device is removed: it has lost its netdev or its DPDK pump, or a fault says so"
             : "the daemon is gone");
  is_fatal_ = true;
  const std::lock_guard lock(*progress_);
  datapath_->cut_off();
  return false;
}

}  // namespace softrnic::provider
