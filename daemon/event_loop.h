#pragma once

#include <sys/epoll.h>
#include <functional>
#include <memory>
#include <unordered_map>

#include "base/fd.h"
#include "base/time.h"

namespace softrnic::daemon {

class EventLoop {
 public:
  using Handler = std::function<void()>;

  // Calls a handler while a descriptor is ready. It must end before the descriptor is closed,
  // and may end inside its own handler.
  class Watch {
   public:
    Watch(EventLoop& loop, int fd, Handler handler, uint32_t events = EPOLLIN);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    EventLoop& loop_;
    int fd_;
  };

  EventLoop();

  // Runs at most one handler, so that none is called for what another has just removed.
  void run_once(Instant deadline);

 private:
  Fd epoll_;
  bool is_in_demand_ = false;  // The last wait ended with an event, and those come in runs.
  std::unordered_map<int, std::shared_ptr<Handler>> handlers_;
};

}  // namespace softrnic::daemon
