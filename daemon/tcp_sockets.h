#pragma once

#include <map>
#include <optional>

#include "cm/mpa/tcp.h"
#include "daemon/event_loop.h"
#include "daemon/testbed.h"

namespace softrnic::daemon {

// The kernel's TCP, for iWARP's connection management.
//
// It keeps each socket after a process has been given a duplicate. To close a socket with unread
// input resets the connection, and loses data whose sends have completed, so the last to hold it
// must outlive the process, and read to the end.
class TcpSockets final : public cm::Tcp {
 public:
  struct Handover {
    Fd socket;
    wire::Qpn qp;
    wire::MpaTerms terms;
  };
  using AskToClose = std::function<bool(wire::Qpn)>;

  TcpSockets(EventLoop& loop, Testbed& testbed, AskToClose ask)
      : loop_(loop), testbed_(testbed), ask_to_close_(std::move(ask)) {}

  void attach(Client& client) override { client_ = &client; }
  bool is_free(const cm::Address& address) override;
  Socket listen(const cm::Listening& wanted, bool takes_local_peers_only) override;
  Socket dial(const cm::Call& call) override;
  Result<size_t, int> read(Socket socket, Bytes to) override;
  void write(Socket socket, ConstBytes bytes) override;
  void pause(Socket socket) override { sockets_.at(socket).watch.reset(); }
  void hand_over(Socket socket, wire::Qpn qp, const wire::MpaTerms& terms) override;
  bool ask_to_close(wire::Qpn qp) override { return ask_to_close_(qp); }
  void close(Socket socket) override;

  // Runs a program's command, and returns the stream that the CM has handed over during it.
  std::optional<Handover> catch_handover(const std::function<void()>& command);
  // Whether a peer has yet to receive what was written to a socket that is closing.
  bool is_delivering() const;
  // Returns when to call again.
  Instant run_timers(Instant now);

 private:
  struct Entry {
    Fd fd;
    link::RunId run = 0;
    bool is_listener = false;
    bool has_carried_sends = false;
    int error = 0;  // Of a connect that failed at once.
    std::optional<EventLoop::Watch> watch;
  };

  Socket add(Fd fd, link::RunId run);
  void capture(Socket socket, bool is_sent, ConstBytes bytes);
  void watch(Socket socket, void (TcpSockets::*handler)(Socket), uint32_t events = EPOLLIN);
  void on_acceptable(Socket listener);
  void on_dialled(Socket socket);
  void on_readable(Socket socket) { client_->on_readable(socket, Clock::now()); }
  void drain(Socket socket);
  bool is_delivering(Socket socket) const;

  EventLoop& loop_;
  Testbed& testbed_;
  AskToClose ask_to_close_;
  Client* client_ = nullptr;
  uint64_t last_socket_ = 0;
  std::unordered_map<Socket, Entry> sockets_;
  std::map<Socket, Instant> draining_;  // With when to stop waiting for the peer to close.
  std::vector<Socket> resting_;         // Listeners that have run out of descriptors.
  Instant next_chores_ = kNever;
  std::optional<Handover>* handover_ = nullptr;  // The result of the running catch_handover().
};

}  // namespace softrnic::daemon
