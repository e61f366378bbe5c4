#include "cm/channel.h"

namespace softrnic::cm {

void Channel::push(QueuedEvent event) {
  ++counts_[event.id];
  events_.push_back(std::move(event));
  signal_(true);
}

std::optional<QueuedEvent> Channel::pop() {
  if (events_.empty()) return std::nullopt;
  QueuedEvent event = std::move(events_.front());
  events_.pop_front();
  forget(event);
  return event;
}

std::vector<QueuedEvent> Channel::withdraw(Handle id, Handle join) {
  std::vector<QueuedEvent> withdrawn;
  for (auto event = events_.begin(); counts_.contains(id) && event != events_.end();) {
    if (event->id != id || (join != 0 && event->join != join)) {
      ++event;
      continue;
    }
    withdrawn.push_back(std::move(*event));
    event = events_.erase(event);
    forget(withdrawn.back());
  }
  return withdrawn;
}

void Channel::forget(const QueuedEvent& event) {
  if (--counts_[event.id] == 0) counts_.erase(event.id);
  if (events_.empty()) signal_(false);
}

}  // namespace softrnic::cm
