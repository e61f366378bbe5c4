#pragma once

#include <map>

#include "base/event_token.h"
#include "daemon/fabric.h"

namespace softrnic::daemon {

// The CM's event channels of one process, and the commands on them.
//
// Of each channel's socket the daemon keeps only the writing end, so that a channel costs it one
// descriptor. A command that can empty a channel comes with the reading end.
class CmChannels {
 public:
  explicit CmChannels(Fabric& fabric) : fabric_(fabric) {}
  CmChannels(const CmChannels&) = delete;
  CmChannels& operator=(const CmChannels&) = delete;
  ~CmChannels() { close_all(); }

  // These two return the answer to the request.
  control::Message open(const DeviceTable::View& view, link::RunId run);
  control::Message execute(control::Message& request);
  void close(cm::ChannelId channel);
  void close_all();

  // Repeats the signals that the kernel had no memory for. Returns when to call again.
  Instant run_timers(Instant now);

 private:
  struct Channel {
    Fd writer;
    EventTokens tokens;
    bool has_events = false;
  };

  void signal(Channel& channel, bool has_events);
  void withdraw_tokens(const control::CmCommand& command, const std::vector<Fd>& readers);
  control::Message answer(const control::CmCommand& command, ConstBytes body);

  Fabric& fabric_;
  std::map<cm::ChannelId, std::unique_ptr<Channel>> channels_;
  Fd remarks_;  // The stderr of a process that listens.
  bool owes_token_ = false;
};

}  // namespace softrnic::daemon
