#pragma once

#include <deque>
#include <map>
#include <memory>
#include <queue>
#include <vector>

#include "dataplane/roce/queue_pair.h"

namespace softrnic::roce {

// The RoCE transport of one verbs context: its queue pairs, and whose turn it is. It touches no
// socket, clock or thread. One thread at a time may call it, except where noted.
class Engine final : private link::PacketSink {
 public:
  static constexpr uint32_t kMaxQps = Qpn::kIndexes;

  // What one pass did.
  struct Activity {
    size_t received = 0;
    size_t sent = 0;
    bool has_more = false;   // Another pass would send more.
    bool link_full = false;  // More will be sent once the link has room.
  };

  Engine(wire::Slot slot, link::Link& link, link::Counters& counters, queue::Observer& observer,
         uint64_t seed);

  queue::KeyTable& keys() noexcept { return shared_.keys; }

  QueuePair& create_qp(const queue::QpConfig& config);
  void modify_qp(QueuePair& qp, const ibv_qp_attr& change, int mask, const queue::Route& route,
                 Instant now);
  void destroy_qp(QueuePair& qp, Instant now);

  // These return the number of QPs in the group afterwards. A QP that is destroyed leaves by
  // itself.
  size_t attach_multicast(QueuePair& qp, const wire::Gid& group);
  size_t detach_multicast(QueuePair& qp, const wire::Gid& group);

  // Any thread, at any time: the QP has new requests.
  void ring_doorbell(QueuePair& qp) noexcept;
  bool has_doorbells() const noexcept { return rung_.load() != nullptr; }

  // Receives a burst, runs the timers, and sends a burst.
  Activity progress(Instant now) noexcept;
  // Only sends, which is all that a new request needs.
  Activity transmit(Instant now) noexcept;
  // Takes in what has arrived so far, and sends the ACKs for it.
  void drain(Instant now) noexcept;
  // Puts every QP in the error state.
  void fail_all(Instant now) noexcept;

  // When progress() is next due, if nothing arrives. It may be early.
  Instant next_deadline() const noexcept { return timers_.empty() ? kNever : timers_.top().first; }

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
  QueuePair* find(Qpn number) const noexcept;
  Lane& lane_of(QueuePair& qp) noexcept;

  void answer_doorbells() noexcept;
  void run_timers() noexcept;
  void attend_to_touched() noexcept;
  void serve_lanes(Activity& activity) noexcept;
  Turn serve(Lane& lane, unsigned& budget) noexcept;
  void schedule_timer(QueuePair& qp) noexcept;

  wire::Slot slot_;
  Shared shared_;
  uint32_t first_index_;  // QP numbers start at a random place.
  std::vector<std::unique_ptr<QueuePair>> qps_;
  std::deque<uint32_t> unused_;  // Reused oldest first, so that stale packets find no QP.
  std::map<wire::Gid, std::vector<QueuePair*>> groups_;

  std::atomic<QueuePair*> rung_ = nullptr;  // A stack.
  IntrusiveFifo<QueuePair> touched_;
  std::vector<Lane> lanes_;
  IntrusiveFifo<Lane> busy_lanes_;
  // An entry stays until its time even if the QP's deadline moves later, which it does with every
  // ACK. So a busy QP costs the heap nothing.
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
};

}  // namespace softrnic::roce
