#pragma once

#include "daemon/cm_channels.h"
#include "daemon/fabric.h"

namespace softrnic::daemon {

// One connection from a process: answers its requests, and takes back what it had when it ends.
//
// Its channels and slots last while the socket is open. Its devices last until the process ends,
// for `softrnic run` goes on as the command. A forked child may hold the socket for longer still.
class Session {
 public:
  // `before_join` lets the daemon first notice the processes that have ended.
  Session(Fabric& fabric, Fd socket, std::function<void()> before_join);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { hang_up(); }

  bool is_over() const { return is_over_; }
  void check_process();
  // Answers a request that has had to wait. Returns when to call again.
  Instant run_timers(Instant now);
  // The socket of a session that is over, whose process may be waiting for it to close.
  Fd take_socket();

 private:
  void on_readable();
  // The answer is empty while the request must wait.
  void reply_with(const std::function<std::optional<control::Message>()>& answer);
  std::optional<control::Message> answer(control::Message& request);
  std::optional<control::Message> join(const control::Message& request);
  std::optional<control::Message> finish_joining();
  Device& device_named(std::string_view name) const;
  control::Message take_port(std::string_view name);
  control::Message query_port(const control::QueryPort& request);
  control::Message resolve_path(const control::ResolvePath& request);
  control::Message set_membership(const control::SetMembership& request);
  control::Message add_qp_range(const control::AddQpRange& request);
  // These are in session_testbed.cpp. The first returns nothing for a request of another kind.
  std::optional<control::Message> answer_for_testbed(const control::Message& request);
  control::Message begin_run(const control::BeginRun& request);
  std::optional<control::Message> end_run();
  control::Message list_qps();

  void hang_up();
  void end();

  Fabric& fabric_;
  Fd socket_;
  std::function<void()> before_join_;
  pid_t pid_;
  Fd process_;  // A pidfd. There is none for a process in another PID namespace.
  std::optional<EventLoop::Watch> socket_watch_;
  std::optional<EventLoop::Watch> process_watch_;
  link::RunId run_ = 0;      // That the process is in.
  link::RunId own_run_ = 0;  // That it has begun.
  bool has_joined_ = false;
  bool is_over_ = false;
  std::shared_ptr<const DeviceTable::View> view_;
  DeviceTable::Devices starting_;  // Those that a Join waits for.
  bool is_ending_run_ = false;     // An EndRun waits for the capture.
  CmChannels channels_{fabric_};
};

}  // namespace softrnic::daemon
