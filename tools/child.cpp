#include "tools/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace softrnic::tools {

int exec(const std::vector<std::string>& command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  ::execvp(arguments[0], arguments.data());
  const int code = errno;
  log::error("cannot run {}: {}", command[0], describe_errno(code));
  return code == ENOENT ? 127 : 126;
}

pid_t start_child(const sigset_t& mask, const std::function<int()>& body) {
  const pid_t parent = ::getpid();
  if (const pid_t child = check(::fork(), "start a process"); child != 0) return child;
  int status = 125;
  try {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::sigprocmask(SIG_SETMASK, &mask, nullptr);
    if (::getppid() == parent) status = body();
  } catch (const std::exception& error) {
    log::error("{}", error.what());
  }
  ::_exit(status);
}

// Those of job control act on us too, so that a shell sees the job stop.
sigset_t hold_signals() {
  sigset_t held;
  ::sigfillset(&held);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) ::sigdelset(&held, signal);
  (void)std::signal(SIGCHLD, SIG_DFL);
  sigset_t before;
  ::sigprocmask(SIG_BLOCK, &held, &before);
  return before;
}

int status_of_child(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace softrnic::tools
