#include "dataplane/link/device/device_link.h"

#include <algorithm>
#include "dataplane/wire/packet.h"

namespace softrnic::link {

// Keeps what is for this slot. The kernel steers merged datagrams by their first packet, so a
// socket can get another slot's, which goes on by ring.
class DeviceLink::Sorter final : public PacketSink {
 public:
  Sorter(DeviceLink& link, PacketSink& sink, bool forwards) noexcept
      : link_(link), sink_(sink), forwards_(forwards) {}

  void deliver(const wire::Path& arrival, ConstBytes packet) noexcept override {
    const wire::Slot slot = wire::peek_destination(packet).slot();
    if (forwards_ && slot != link_.rings_.slot()) {
      if (!link_.rings_.forward(slot, arrival, packet))
        link_.counters_.count(Counter::kDroppedNoQp);
    } else if (arrival.device == link_.device_) {
      sink_.deliver(arrival, packet);
    } else {
      link_.counters_.count(Counter::kDroppedNoQp);
    }
  }

 private:
  DeviceLink& link_;
  PacketSink& sink_;
  bool forwards_;
};

void DeviceLink::add_udp_port(Fd socket) {
  pumps_.emplace_back();
  receivers_.emplace_back(std::move(socket), device_, static_cast<uint8_t>(pumps_.size()),
                          counters_);
  if (!sender_) sender_ = std::make_unique<UdpSender>(counters_);
}

void DeviceLink::add_dpdk_port(std::span<const wire::Slot> pumps) {
  pumps_.emplace_back(pumps.begin(), pumps.end());
}

void DeviceLink::add_exclusive_port(std::unique_ptr<Link> port) { exclusive_ = std::move(port); }

void DeviceLink::cut_off() noexcept {
  is_cut_off_ = true;
  receivers_.clear();
  sender_.reset();
  exclusive_.reset();
}

std::byte* DeviceLink::reserve(const wire::Path& path, wire::Qpn destination,
                               size_t size) noexcept {
  if (is_cut_off_) return nullptr;
  reserved_ = Way::kRing;
  if (path.loopback) return rings_.reserve_for(destination.slot(), path, size);
  if (exclusive_) {
    reserved_ = Way::kExclusive;
    return exclusive_->reserve(path, destination, size);
  }
  if (const auto& pumps = pumps_[path.port - 1]; !pumps.empty()) {
    return rings_.reserve_for(pumps[destination.value() % pumps.size()], path, size);
  }
  LateAck& late = rings_.late_ack();
  if (std::exchange(may_hold_ack_, false) && size == late.packet.size() && !holds_ack()) {
    reserved_ = Way::kLateAck;
    late.path = path;
    return late.packet.data();
  }
  may_keep_ack_ = false;
  reserved_ = Way::kUdp;
  return sender_->reserve(path, destination, size);
}

void DeviceLink::commit() noexcept {
  switch (reserved_) {
    case Way::kRing: return rings_.commit();
    case Way::kUdp: return sender_->commit();
    case Way::kExclusive: return exclusive_->commit();
    case Way::kLateAck: break;
  }
  const auto packet = wire::parse_packet(rings_.late_ack().packet);
  may_keep_ack_ = packet && packet->info().operation == wire::Operation::kAcknowledge &&
                  packet->aeth.syndrome == wire::Syndrome::ack();
  if (!may_keep_ack_) return send_late_ack();
  rings_.late_ack().is_owed.store(true, std::memory_order_release);
}

void DeviceLink::send_late_ack() noexcept {
  const LateAck& late = rings_.late_ack();
  may_keep_ack_ = false;
  std::byte* buffer =
      sender_->reserve(late.path, wire::peek_destination(late.packet), late.packet.size());
  if (buffer == nullptr) return counters_.count(LinkKind::kUdp, Traffic::kTxDropped);
  std::ranges::copy(late.packet, buffer);
  sender_->commit();
}

// An ACK that has waited goes last, since only the last packet of a datagram may be shorter.
void DeviceLink::flush() noexcept {
  rings_.flush();
  if (exclusive_) exclusive_->flush();
  may_hold_ack_ = false;
  if (!sender_) return;
  const bool releases_ack = holds_ack() && !std::exchange(may_keep_ack_, false);
  if (releases_ack) send_late_ack();
  sender_->flush();
  if (releases_ack) rings_.late_ack().is_owed.store(false, std::memory_order_release);
}

// What the pump has put into the ring is older than what is still in the port.
size_t DeviceLink::receive(PacketSink& sink) noexcept {
  if (is_cut_off_) return 0;
  Sorter from_rings(*this, sink, false);
  const size_t received = rings_.receive(from_rings);
  if (!exclusive_ || received > 0) return received + receive_from_sockets(sink);
  Sorter from_port(*this, sink, true);
  return exclusive_->receive(from_port);
}

size_t DeviceLink::receive_from_sockets(PacketSink& sink) noexcept {
  Sorter sorter(*this, sink, true);
  size_t received = 0;
  for (UdpReceiver& receiver : receivers_) received += receiver.receive(sorter);
  return received;
}

bool DeviceLink::has_unread(const wire::Path& path, wire::Qpn destination) noexcept {
  return path.loopback && rings_.has_unread(path, destination);
}

void DeviceLink::add_waits(std::vector<pollfd>& waits) const {
  for (const UdpReceiver& receiver : receivers_) waits.push_back({receiver.socket(), POLLIN});
  if (has_backlog()) waits.push_back({sender_->blocked_socket(), POLLOUT});
}

}  // namespace softrnic::link
