#pragma once

#include <map>
#include <optional>

#include "control/client.h"
#include "provider/check/misuse.h"
#include "provider/runtime/event_queue.h"
#include "provider/runtime/progress.h"

namespace softrnic::provider {

using control::Limits;

// The working part of a verbs context: a slot in the fabric, its links, and an engine that runs.
class Nic final : private queue::Observer {
 public:
  explicit Nic(const std::string& device_name);
  Nic(const Nic&) = delete;
  Nic& operator=(const Nic&) = delete;
  ~Nic() override;

  const control::AttachEngine::Reply& identity() const noexcept { return identity_; }
  const std::shared_ptr<EventQueue>& async_events() const noexcept { return async_events_; }
  Progress& progress() noexcept { return *progress_; }

  bool is_strict() const noexcept { return is_strict_; }
  // Throws unless the device's profile allows so much, or has that feature.
  void require(Limits::Name limit, uint64_t wanted = 1) const;
  // Throws ENOMEM if a fault with that action hits this call.
  void fail_on_demand(link::FaultRule::Action action) const;

  // Runs action(engine) under the engine's lock. Throws in an orphan.
  template <typename Action>
  decltype(auto) with_engine(Action action) {
    require_own();
    const std::lock_guard lock(*progress_);
    return action(datapath_->engine());
  }

  // Takes a QP to RTS on an iWARP connection.
  void connect_qp(const control::StreamOffer& offer, Fd socket);

  // These ask the daemon.
  control::QueryPort::Reply query_port(uint8_t port);
  queue::Route resolve(const ibv_ah_attr& address);
  void set_membership(const wire::Gid& group, bool is_member);

  // A forked child's copy is an orphan: the connections are its parent's, and it has no thread.
  // Its objects can be destroyed, and fail in all else.
  bool is_orphan() const noexcept { return is_orphan_; }
  void require_own() const;
  void become_orphan() noexcept;

 private:
  Nic(control::Client& daemon, const std::string& device_name, control::Message attachment);

  void on_completion_event(void* owner) noexcept override;
  void on_async_event(ibv_event_type type, void* owner) noexcept override;
  void on_first_packet(uint32_t qp_number) noexcept override;
  bool on_notice() noexcept;
  void list_qps(const Fd& asker);

  bool is_orphan_ = false;
  bool is_strict_ = watch::is_strict();
  std::atomic<bool> is_fatal_ = false;
  control::Client& daemon_;
  control::AttachEngine::Reply identity_;
  std::shared_ptr<EventQueue> async_events_;
  std::unique_ptr<Datapath::Attachment> attachment_;
  std::unique_ptr<Datapath> datapath_;
  std::unique_ptr<Progress> progress_;
};

}  // namespace softrnic::provider
