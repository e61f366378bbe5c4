#pragma once

// Standing by a child process, as unseen as can be.

#include <csignal>
#include <functional>
#include <string>
#include <vector>

namespace softrnic::tools {

// Returns only on failure, after a line in the log, with the status that a shell would give.
int exec(const std::vector<std::string>& command);

// Forks. The child runs `body` with the given signal mask, and is killed if this process dies.
pid_t start_child(const sigset_t& mask, const std::function<int()>& body);

// Blocks all signals that can be passed on, and returns the mask from before.
sigset_t hold_signals();

// As a shell reports it.
int status_of_child(int wait_status);

}  // namespace softrnic::tools
