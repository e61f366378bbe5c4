#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <mutex>

#include "base/intrusive_fifo.h"
#include "base/spin_lock.h"
#include "base/time.h"
#include "dataplane/queue/observer.h"
#include "dataplane/queue/slot_queue.h"

namespace softrnic::queue {

struct Completion {
  ibv_wc wc{};
  Instant time;
};

// The engine fills it, through a CompletionBatch. Any thread may poll or arm it.
class CompletionQueue {
 public:
  struct Config {
    uint32_t depth = 0;
    void* owner = nullptr;
    bool ignores_overrun = false;
    std::pmr::memory_resource* memory = std::pmr::new_delete_resource();
  };

  explicit CompletionQueue(const Config& config);

  uint32_t depth() const noexcept { return config_.depth; }
  bool has_overrun() const noexcept { return overrun_.load(std::memory_order_relaxed); }

  // Calls take(completion) for up to `limit` entries, and returns how many there were.
  template <typename Take>
  size_t poll(size_t limit, Take take) noexcept {
    const std::lock_guard lock(consumer_lock_);
    const size_t count = std::min(limit, entries_->size());
    for (size_t i = 0; i < count; ++i) take(entries_->at<Completion>(entries_->head() + i));
    if (count > 0) entries_->pop(count);
    return count;
  }

  // Asks for one completion event, for the next entry that arrives.
  void arm(bool solicited_only) noexcept;

  // These need the engine's lock.
  void resize(uint32_t depth);
  void purge(uint32_t qp_number) noexcept;

 private:
  friend class CompletionBatch;

  // An entry raises an event if its urgency is at least the threshold.
  enum class Urgency : uint8_t { kNone, kOrdinary, kSolicited, kUnreachable };

  Config config_;
  std::unique_ptr<SlotQueue> entries_;
  SpinLock consumer_lock_;
  std::atomic<Urgency> threshold_ = Urgency::kUnreachable;
  std::atomic<bool> overrun_ = false;
  Urgency staged_urgency_ = Urgency::kNone;
  FifoHook<CompletionQueue> staged_{this};
};

// An async event which promises that the completions before it can be polled.
struct TrailingEvent {
  ibv_event_type type;
  void* owner;
  FifoHook<TrailingEvent> hook{this};
};

// Holds back an engine's completions until the ACKs that go with them have left: a program may
// exit the moment that it sees one.
class CompletionBatch {
 public:
  explicit CompletionBatch(Observer& observer) noexcept : observer_(observer) {}

  // False if the CQ has overrun, which is fatal to the QP.
  [[nodiscard]] bool add(CompletionQueue& cq, const Completion& completion,
                         bool solicited) noexcept;
  void add(TrailingEvent& event) noexcept { events_.push(event.hook); }
  void publish() noexcept;

 private:
  Observer& observer_;
  IntrusiveFifo<CompletionQueue> staged_;
  IntrusiveFifo<TrailingEvent> events_;
};

}  // namespace softrnic::queue
