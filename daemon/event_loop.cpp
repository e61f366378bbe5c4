#include "daemon/event_loop.h"

#include <sys/epoll.h>

#include <algorithm>

#include "base/scheduling.h"

namespace softrnic::daemon {

EventLoop::Watch::Watch(EventLoop& loop, int fd, Handler handler, uint32_t events)
    : loop_(loop), fd_(fd) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  check(::epoll_ctl(loop.epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
  loop.handlers_[fd] = std::make_shared<Handler>(std::move(handler));
}

EventLoop::Watch::~Watch() {
  ::epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  loop_.handlers_.erase(fd_);
}

EventLoop::EventLoop() : epoll_(check(::epoll_create1(EPOLL_CLOEXEC), "create an epoll set")) {}

void EventLoop::run_once(Instant deadline) {
  const Duration left = std::clamp<Duration>(deadline - Clock::now(), 0s, 1h);
  const auto timeout = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
  if (is_in_demand_ && timeout > 0) look_briefly(epoll_.get());
  epoll_event event{};
  is_in_demand_ = ::epoll_wait(epoll_.get(), &event, 1, timeout) == 1;
  if (!is_in_demand_) return;
  const std::shared_ptr<Handler> handler = handlers_.at(event.data.fd);
  (*handler)();
}

}  // namespace softrnic::daemon
