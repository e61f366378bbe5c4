#include "dataplane/queue/completion_queue.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "dataplane/limits.h"

namespace softrnic::queue {
namespace {

// Hardware rounds up like this, and programs that size their CQs carelessly depend on it.
uint32_t real_depth(uint32_t wanted) {
  if (wanted == 0 || wanted > kMaxCqDepth) fail(EINVAL, "a CQ holds 1 to {} entries", kMaxCqDepth);
  return std::bit_ceil(wanted + 1) - 1;
}

}  // namespace

CompletionQueue::CompletionQueue(const Config& config) : config_(config) {
  config_.depth = real_depth(config.depth);
  entries_ = std::make_unique<SlotQueue>(config_.depth, sizeof(Completion), *config_.memory);
}

void CompletionQueue::arm(bool solicited_only) noexcept {
  if (solicited_only) {
    Urgency unarmed = Urgency::kUnreachable;  // An earlier request for any entry stands.
    threshold_.compare_exchange_strong(unarmed, Urgency::kSolicited);
  } else {
    threshold_ = Urgency::kOrdinary;
  }
  full_fence();  // The program polls next. Either it sees an entry or publish() sees the request.
}

void CompletionQueue::resize(uint32_t depth) {
  auto resized =
      std::make_unique<SlotQueue>(real_depth(depth), sizeof(Completion), *config_.memory);
  const std::lock_guard lock(consumer_lock_);
  if (entries_->size() > depth) fail(EINVAL, "the CQ holds more than {} entries", depth);
  entries_->move_to(*resized);
  entries_.swap(resized);
  config_.depth = entries_->capacity();
}

void CompletionQueue::purge(uint32_t qp_number) noexcept {
  const std::lock_guard lock(consumer_lock_);
  size_t purged = 0;
  for (uint64_t position = entries_->tail(); position-- > entries_->head();) {
    const Completion& entry = entries_->at<Completion>(position);
    if (entry.wc.qp_num == qp_number) {
      ++purged;
    } else if (purged > 0) {
      entries_->at<Completion>(position + purged) = entry;
    }
  }
  entries_->pop(purged);
}

bool CompletionBatch::add(CompletionQueue& cq, const Completion& completion,
                          bool solicited) noexcept {
  using Urgency = CompletionQueue::Urgency;
  std::byte* slot = cq.has_overrun() ? nullptr : cq.entries_->claim();
  if (slot == nullptr) {
    if (cq.config_.ignores_overrun) return true;
    if (!cq.overrun_.exchange(true)) {
      log::warn("QP {:#x} overran its CQ of {} entries", completion.wc.qp_num, cq.depth());
      observer_.on_async_event(IBV_EVENT_CQ_ERR, cq.config_.owner);
    }
    return false;
  }
  new (slot) Completion(completion);
  const bool is_urgent = solicited || completion.wc.status != IBV_WC_SUCCESS;
  cq.staged_urgency_ =
      std::max(cq.staged_urgency_, is_urgent ? Urgency::kSolicited : Urgency::kOrdinary);
  staged_.push(cq.staged_);
  return true;
}

void CompletionBatch::publish() noexcept {
  using Urgency = CompletionQueue::Urgency;
  while (!staged_.empty()) {
    CompletionQueue& cq = *staged_.pop();
    cq.entries_->publish();
    full_fence();
    if (std::exchange(cq.staged_urgency_, Urgency::kNone) >= cq.threshold_.load()) {
      cq.threshold_ = Urgency::kUnreachable;
      observer_.on_completion_event(cq.config_.owner);
    }
  }
  while (!events_.empty()) {
    const TrailingEvent& event = *events_.pop();
    observer_.on_async_event(event.type, event.owner);
  }
}

}  // namespace softrnic::queue
