#include "dataplane/link/device_link.h"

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

void DeviceLink::add_dpdk_port(wire::Slot pump) { pumps_.emplace_back(pump); }

void DeviceLink::cut_off() noexcept {
  is_cut_off_ = true;
  receivers_.clear();
  sender_.reset();
}

std::optional<wire::Slot> DeviceLink::next_slot(const wire::Path& path,
                                                wire::Qpn destination) const noexcept {
  return path.loopback ? destination.slot() : pumps_[path.port - 1];
}

std::byte* DeviceLink::reserve(const wire::Path& path, wire::Qpn destination,
                               size_t size) noexcept {
  if (is_cut_off_) return nullptr;
  const auto slot = next_slot(path, destination);
  reserved_udp_ = !slot;
  return slot ? rings_.reserve_for(*slot, path, size) : sender_->reserve(path, destination, size);
}

void DeviceLink::commit() noexcept {
  if (reserved_udp_) {
    sender_->commit();
  } else {
    rings_.commit();
  }
}

void DeviceLink::flush() noexcept {
  rings_.flush();
  if (sender_) sender_->flush();
}

size_t DeviceLink::receive(PacketSink& sink) noexcept {
  if (is_cut_off_) return 0;
  Sorter sorter(*this, sink, false);
  return rings_.receive(sorter) + receive_from_sockets(sink);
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
