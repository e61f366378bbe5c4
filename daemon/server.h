#pragma once

#include "daemon/session.h"

namespace softrnic::daemon {

// The daemon's main loop: takes clients, and ends when it is no longer needed.
class Server {
 public:
  Server(Services& services, Fd listener);

  // Keeps these devices, and with them the daemon, until a signal ends it.
  void keep(const std::vector<control::DeviceSpec>& specs) { fabric_.devices().keep(specs); }

  // Returns the sockets of the last clients. They wait for those to close, to know that all is
  // cleaned up.
  std::vector<Fd> run();

 private:
  void accept_clients();
  void stop();

  Services& services_;
  Fabric fabric_;
  std::list<Session> sessions_;
  Fd listener_;
  Fd spare_;  // Closed when there are no descriptors left, to have one for refusing a client.
  Fd signals_;
  Instant give_up_at_ = kNever;  // After a signal, even on bytes that a peer has yet to receive.
  std::optional<EventLoop::Watch> listener_watch_;
  EventLoop::Watch signal_watch_;
};

}  // namespace softrnic::daemon
