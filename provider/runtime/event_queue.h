#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <mutex>

#include "base/event_token.h"
#include "provider/runtime/descriptors.h"

namespace softrnic::provider {

class EventQueue;

// A CQ, QP or SRQ as the subject of events. The engine knows it as the object's `owner`.
struct EventSource {
  const void* element = nullptr;        // What the program knows it as.
  std::shared_ptr<EventQueue> channel;  // Of a CQ.
  EventSource* next = nullptr;          // Another handle of the same XRC QP.

  // How many the program has read, and so must acknowledge before the object can go.
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
};

// A completion channel, or the async events of a context.
class EventQueue final : public File {
 public:
  enum class Kind : uint8_t { kCompletions, kAsync };

  explicit EventQueue(Kind kind) : kind_(kind) {}

  Fd make_reader() const { return token_.make_reader(); }

  void push(EventSource& source, ibv_event_type type = {}) noexcept;
  void push_port_event(ibv_event_type type, uint8_t port) noexcept;
  // Afterwards the source's counts are final.
  void withdraw(const EventSource& source) noexcept;

  int read(int fd, Bytes data) override;

 private:
  struct Event {
    uint64_t element;  // These two are what the kernel would write.
    uint64_t type;
    EventSource* source;
  };

  void add(const Event& event) noexcept;
  bool pop(Bytes data) noexcept;

  Kind kind_;
  std::mutex mutex_;
  std::deque<Event> events_;
  EventToken token_;
};

// Waits until the program has acknowledged that many events of a CQ, QP or SRQ.
template <typename Object>
void wait_for_acks(Object& object, const uint32_t& acknowledged, uint32_t delivered) noexcept {
  int cancellation = 0;
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  ::pthread_mutex_lock(&object.mutex);
  while (static_cast<int32_t>(delivered - acknowledged) > 0) {
    ::pthread_cond_wait(&object.cond, &object.mutex);
  }
  ::pthread_mutex_unlock(&object.mutex);
  ::pthread_setcancelstate(cancellation, nullptr);
}

}  // namespace softrnic::provider
