#include "provider/runtime/event_queue.h"

namespace softrnic::provider {

void EventQueue::push(EventSource& source, ibv_event_type type) noexcept {
  add({reinterpret_cast<uintptr_t>(source.element), type, &source});
}

void EventQueue::push_port_event(ibv_event_type type, uint8_t port) noexcept {
  add({port, type, nullptr});
}

void EventQueue::add(const Event& event) noexcept {
  const std::lock_guard lock(mutex_);
  events_.push_back(event);
  token_.renew();
}

void EventQueue::withdraw(const EventSource& source) noexcept {
  const std::lock_guard lock(mutex_);
  std::erase_if(events_, [&](const Event& event) { return event.source == &source; });
  if (events_.empty()) token_.withdraw();
}

int EventQueue::read(int fd, Bytes data) {
  if (data.size() != (kind_ == Kind::kAsync ? 2 : 1) * sizeof(uint64_t)) return EINVAL;
  while (!pop(data)) {
    if (const int error = wait_for_token(fd); error != 0) return error;
  }
  return 0;
}

bool EventQueue::pop(Bytes data) noexcept {
  const std::lock_guard lock(mutex_);
  if (events_.empty()) return false;
  const Event& event = events_.front();
  std::memcpy(data.data(), &event, data.size());
  if (event.source != nullptr) {
    ++(kind_ == Kind::kAsync ? event.source->async_events : event.source->completion_events);
  }
  events_.pop_front();
  if (events_.empty()) token_.withdraw();
  return true;
}

}  // namespace softrnic::provider
