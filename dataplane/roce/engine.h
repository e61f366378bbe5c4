#pragma once

#include <map>
#include <queue>
#include <vector>

#include "dataplane/queue/engine.h"
#include "dataplane/roce/queue_pair.h"

namespace softrnic::roce {

// The RoCE transport: packets over a link.
class Engine final : public queue::Engine, private link::PacketSink {
 public:
  Engine(wire::Slot slot, link::Link& link, link::Counters& counters, queue::Observer& observer,
         uint64_t seed);
  ~Engine() override { remove_all_qps(); }

  memory::KeyTable& keys() noexcept override { return shared_.keys; }

  QueuePair& create_qp(const queue::QpConfig& config) override;
  void modify_qp(queue::WorkQueues& queues, const ibv_qp_attr& change, int mask,
                 const queue::Route& route, Instant now) override;
  void destroy_qp(queue::WorkQueues& qp, Instant now) override;

  size_t attach_multicast(queue::WorkQueues& qp, const wire::Gid& group) override;
  size_t detach_multicast(queue::WorkQueues& qp, const wire::Gid& group) override;

  Activity progress(Instant now) noexcept override;
  Activity transmit(Instant now) noexcept override;
  Instant next_deadline() const noexcept override {
    return timers_.empty() ? kNever : timers_.top().first;
  }

 private:
  // The QPs that are ready to send into one ring or port, and so run out of room together.
  struct Lane {
    IntrusiveFifo<QueuePair> ready;
    FifoHook<Lane> hook{this};
    Instant moved_at;
  };
  using Timer = std::pair<Instant, uint32_t>;  // With the number of a QP.

  void deliver(const wire::Path& arrival, ConstBytes bytes) noexcept override;
  void deliver_multicast(const wire::Path& arrival, const Packet& packet) noexcept;
  QueuePair* find(Qpn number) const noexcept { return static_cast<QueuePair*>(find_qp(number)); }
  Lane& lane_of(QueuePair& qp) noexcept;

  void run_timers() noexcept;
  void attend_to_touched() noexcept;
  void serve_lanes(Activity& activity) noexcept;
  Turn serve(Lane& lane, unsigned& budget) noexcept;
  void schedule_timer(QueuePair& qp) noexcept;

  Shared shared_;
  Packet packet_;  // The one that is being delivered.
  std::map<wire::Gid, std::vector<QueuePair*>> groups_;

  std::vector<Lane> lanes_;
  IntrusiveFifo<Lane> busy_lanes_;
  // An entry stays until its time even if the QP's deadline moves later, which it does with every
  // ACK. So a busy QP costs the heap nothing.
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
};

}  // namespace softrnic::roce
