#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/shuffle.h"
#include "dataplane/queue/work_queues.h"

namespace softrnic::queue {

// The transport of one verbs context: its queue pairs, and whose turn it is. It touches no socket,
// clock or thread. One thread at a time may call it, except where noted.
class Engine {
 public:
  static constexpr uint32_t kMaxQps = wire::Qpn::kIndexes;

  // What one pass did, in packets or FPDUs.
  struct Activity {
    size_t received = 0;
    size_t sent = 0;
    bool has_more = false;   // Another pass would do more.
    bool link_full = false;  // More will be sent once the link has room.
  };

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  virtual memory::KeyTable& keys() noexcept = 0;

  virtual WorkQueues& create_qp(const QpConfig& config) = 0;
  // `route` is the resolved address vector, if the mask has one.
  virtual void modify_qp(WorkQueues& qp, const ibv_qp_attr& change, int mask, const Route& route,
                         Instant now) = 0;
  ibv_qp_attr query_qp(const WorkQueues& qp) const noexcept { return qp.query(); }
  virtual void destroy_qp(WorkQueues& qp, Instant now) = 0;

  // These return the number of QPs in the group afterwards. A QP that is destroyed leaves by
  // itself.
  virtual size_t attach_multicast(WorkQueues& qp, const wire::Gid& group);
  virtual size_t detach_multicast(WorkQueues& qp, const wire::Gid& group);

  // Any thread, at any time: the QP has new requests.
  void ring_doorbell(WorkQueues& qp) noexcept;
  bool has_doorbells() const noexcept { return rung_.load() != nullptr; }

  // Receives a burst, runs the timers, and sends a burst.
  virtual Activity progress(Instant now) noexcept = 0;
  // Only sends, which is all that a new request needs.
  virtual Activity transmit(Instant now) noexcept = 0;
  // Takes in what has arrived so far, and answers it.
  void drain(Instant now) noexcept;
  std::vector<WorkQueues*> qps() const;
  // As a fault of the device would. With a number of 0, to every QP that is receiving.
  void fail_qp(uint32_t number, Instant now) noexcept;
  // Puts every QP in the error state.
  void fail_all(Instant now) noexcept;

  // When progress() is next due, if nothing arrives. It may be early.
  virtual Instant next_deadline() const noexcept = 0;

 protected:
  Engine(wire::Slot slot, uint64_t seed);

  template <typename Qp, typename Common>
  Qp& add_qp(const QpConfig& config, Common& shared) {
    return static_cast<Qp&>(insert(std::make_unique<Qp>(next_number(), config, shared)));
  }
  void remove_qp(WorkQueues& qp);
  // For the destructor of whoever owns what the QPs share.
  void remove_all_qps() noexcept { qps_.clear(); }
  WorkQueues* find_qp(wire::Qpn number) const noexcept {
    const uint32_t index = index_of(number);
    return number.slot() == slot_ && index < qps_.size() ? qps_[index].get() : nullptr;
  }

  // A QP is touched when something has happened to it that the next transmit() must look at.
  void touch(WorkQueues& qp) noexcept { touched_.push(qp.touched_hook_); }
  void touch_rung_qps() noexcept;
  WorkQueues* next_touched() noexcept { return touched_.empty() ? nullptr : touched_.pop(); }

 private:
  uint32_t index_of(wire::Qpn number) const noexcept { return shuffle_.reveal(number.index()); }
  wire::Qpn next_number() const;
  WorkQueues& insert(std::unique_ptr<WorkQueues> qp);

  wire::Slot slot_;
  Shuffle<wire::Qpn::kIndexBits> shuffle_;
  std::vector<std::unique_ptr<WorkQueues>> qps_;
  std::deque<uint32_t> unused_;  // Reused oldest first, so that stale packets find no QP.
  std::atomic<WorkQueues*> rung_ = nullptr;  // A stack.
  IntrusiveFifo<WorkQueues> touched_;
};

}  // namespace softrnic::queue
