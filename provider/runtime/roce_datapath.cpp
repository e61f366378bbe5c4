#include <algorithm>
#include "dataplane/fault/fault_capture_link.h"
#include "dataplane/link/device/device_link.h"
#include "dataplane/roce/engine.h"
#include "provider/check/misuse.h"
#include "provider/runtime/datapath.h"

namespace softrnic::provider {
namespace {

link::FaultCaptureLink::Config fault_link_config(const control::AttachEngine::Reply& identity,
                                                 link::Capture& capture) {
  link::FaultCaptureLink::Config config{identity.run, identity.device, watch::is_strict()};
  if (capture) config.capture_of = [&capture](wire::RunId) { return &capture; };
  return config;
}

class RoceDatapath final : public Datapath {
 public:
  RoceDatapath(const control::AttachEngine::Reply& identity, Attachment& attachment,
               queue::Observer& observer)
      : link_(attachment.rings, identity.device, attachment.rings.counters()),
        fault_link_(link_, attachment.memory.faults(),
                    fault_link_config(identity, attachment.capture)),
        engine_(identity.slot, fault_link_, attachment.rings.counters(), observer,
                unpredictable_seed()) {
    if (attachment.exclusive_port != nullptr) {
      link_.add_exclusive_port(attachment.exclusive_port->make_link());
      return;
    }
    auto socket = attachment.udp_sockets.begin();
    for (const auto& pumps : std::span(identity.pumps).first(identity.port_count)) {
      if (pumps.front() != 0) {
        link_.add_dpdk_port({pumps.begin(), std::ranges::find(pumps, 0)});
      } else if (socket != attachment.udp_sockets.end()) {
        link_.add_udp_port(std::move(*socket++));
      }
    }
  }

  queue::Engine& engine() noexcept override { return engine_; }
  void add_waits(std::vector<pollfd>& waits) const override { link_.add_waits(waits); }
  bool has_backlog() const noexcept override { return link_.has_backlog() || link_.holds_ack(); }
  Instant next_deadline() const noexcept override { return fault_link_.next_deadline(); }
  void release_held() noexcept override { fault_link_.release(kNever); }
  void let_ack_wait() noexcept override { link_.let_ack_wait(); }

  void cut_off() noexcept override {
    engine_.fail_all(Clock::now());
    link_.cut_off();
    fault_link_.discard_held();
  }
  void abandon() noexcept override { link_.cut_off(); }

 private:
  link::DeviceLink link_;
  link::FaultCaptureLink fault_link_;
  roce::Engine engine_;
};

}  // namespace

std::unique_ptr<Datapath> Datapath::for_roce(const control::AttachEngine::Reply& identity,
                                             Attachment& attachment, queue::Observer& observer) {
  return std::make_unique<RoceDatapath>(identity, attachment, observer);
}

}  // namespace softrnic::provider
