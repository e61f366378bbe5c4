#include "daemon/server.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>

#include "base/log.h"

namespace softrnic::daemon {
namespace {

Fd catch_termination() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) ::sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(check(::signalfd(-1, &signals, SFD_CLOEXEC), "catch signals"));
}

}  // namespace

Server::Server(Services& services, Fd listener)
    : services_(services),
      fabric_(services),
      listener_(std::move(listener)),
      spare_(duplicate(listener_.get())),
      signals_(catch_termination()),
      listener_watch_(std::in_place, services.loop, listener_.get(), [this] { accept_clients(); }),
      signal_watch_(services.loop, signals_.get(), [this] { stop(); }) {}

std::vector<Fd> Server::run() {
  accept_clients();
  for (;;) {
    std::vector<Fd> last_sockets;
    Instant deadline = give_up_at_;
    const Instant now = Clock::now();
    for (Session& session : sessions_) {
      deadline = std::min(deadline, session.run_timers(now));
      if (session.is_over()) last_sockets.push_back(session.take_socket());
    }
    std::erase_if(sessions_, [](const Session& session) { return session.is_over(); });
    try {
      deadline = std::min(deadline, fabric_.poll());
      if (sessions_.empty() && (fabric_.is_idle() || now >= give_up_at_)) return last_sockets;
      last_sockets.clear();
      services_.loop.run_once(deadline);
    } catch (const std::system_error& error) {
      log::error("{}", error.what());  // A full disk, say, must not end everyone's connections.
    }
  }
}

void Server::accept_clients() {
  const auto check_processes = [this] {
    for (Session& session : sessions_) session.check_process();
  };
  while (Fd socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    sessions_.emplace_back(fabric_, std::move(socket), check_processes);
  }
  if (errno != EMFILE && errno != ENFILE) return;
  spare_.reset();
  (void)send(
      Fd(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)),
      control::Message::failure(EMFILE, "the daemon has no descriptors left: raise `ulimit -Hn`"));
  spare_ = duplicate(listener_.get());
}

// Peers are told of the disconnections as if the programs had ended.
void Server::stop() {
  signalfd_siginfo signal{};
  sys::read(signals_.get(), &signal, sizeof signal);
  listener_watch_.reset();
  sessions_.clear();
  fabric_.devices().stop_keeping();
  give_up_at_ = std::min(give_up_at_, Clock::now() + 5s);
}

}  // namespace softrnic::daemon
