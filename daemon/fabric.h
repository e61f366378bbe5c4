#pragma once

#include <deque>

#include "cm/ib/transport.h"
#include "cm/manager.h"
#include "cm/mpa/transport.h"
#include "daemon/device.h"
#include "daemon/tcp_sockets.h"
#include "daemon/testbed.h"
#include "dataplane/fault/fault_capture_link.h"

namespace softrnic::daemon {

// The devices of a fabric and its connection manager, and the packets between them.
class Fabric final : private Device::Listener, private cm::IbTransport::Sender {
 public:
  // The devices of a run, and their files. They live while anyone holds this.
  struct View {
    std::vector<std::shared_ptr<Device>> devices;
    std::unique_ptr<SysfsView> sysfs;

    netdev::View ids() const;
  };

  explicit Fabric(Services& services);

  Services& services() { return services_; }
  cm::Manager& manager() { return manager_; }
  Testbed& testbed() { return testbed_; }
  TcpSockets& tcp() { return tcp_; }
  std::vector<Device*> devices() const;

  // For a value of SOFTRNIC_DEVICES: joins the devices that exist, and makes the others. A run that
  // names none gets those that are kept, or else the host-only device.
  std::shared_ptr<const View> open_view(std::string_view specs);
  void keep(const std::vector<control::DeviceSpec>& specs);
  void stop_keeping() { kept_.reset(); }
  // A program that has just changed the network must not be answered from before the change.
  void follow_host();

  // Does all that is due, and returns when to call again.
  Instant poll();
  // Completes the exchanges between two local ids, so that no program sees one half done.
  void deliver_loopback();
  void on_stream_ended(const control::StreamEnded& notice) override {
    mpa_.on_stream_ended(wire::Qpn(notice.qp_number), notice.was_orderly);
  }
  bool is_empty() const { return devices_.empty(); }

 private:
  struct Entry {
    std::shared_ptr<Device> device;
    Instant linger_until = kNever;  // Set once it has no users.

    bool is_used() const { return device.use_count() > 1; }
  };

  // Where the CM's packets go once they are past the faults and the capture.
  struct Outlet final : link::Link {
    explicit Outlet(Fabric& owner) : fabric(owner) {}
    std::byte* reserve(const wire::Path& to, wire::Qpn destination, size_t size) noexcept override;
    void commit() noexcept override;
    void flush() noexcept override {}
    size_t receive(link::PacketSink& /*sink*/) noexcept override { return 0; }

    Fabric& fabric;
    wire::Path path;
    wire::MadPacket packet{};
  };
  struct Arrival {
    const wire::Path* path = nullptr;
    ConstBytes packet;
  };

  void on_concern(wire::RunId run) override;
  void deliver(const wire::Path& arrival, ConstBytes packet) noexcept override;
  void on_first_packet(wire::Qpn qp) override { ib_.on_first_packet(qp, Clock::now()); }
  void on_engine_gone(wire::Slot slot) override { mpa_.on_engine_gone(slot); }
  void send(const wire::Path& path, ConstBytes packet) override;
  bool ask_to_close(wire::Qpn qp) const;

  std::shared_ptr<const View> make_view(const std::vector<control::DeviceSpec>& specs);
  std::shared_ptr<Device> open_device(const control::DeviceSpec& spec);
  void make_way_for(const control::DeviceSpec& spec);
  wire::DeviceId new_device_id();
  void spread_news();
  Instant collect_devices(Instant now);

  Services& services_;
  Testbed testbed_;
  Outlet outlet_{*this};
  link::FaultCaptureLink fault_link_;
  Arrival uncaptured_;  // The CM has yet to say whose it is.
  TcpSockets tcp_;
  cm::IbTransport ib_;
  cm::MpaTransport mpa_;
  cm::Manager manager_;
  std::map<wire::DeviceId, Entry> devices_;
  wire::DeviceId last_device_id_ = UINT8_MAX;
  std::map<netdev::View, std::weak_ptr<const View>> views_;
  std::vector<control::DeviceSpec> kept_specs_;
  std::shared_ptr<const View> kept_;
  std::deque<std::pair<wire::Path, wire::MadPacket>> loopback_;
  EventLoop::Watch host_watch_;
  EventLoop::Watch doorbell_watch_;
};

}  // namespace softrnic::daemon
