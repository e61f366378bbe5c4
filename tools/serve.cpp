// `daemon`: the process around daemon::Server.

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "base/log.h"
#include "base/scheduling.h"
#include "control/client.h"
#include "daemon/server.h"
#include "tools/commands.h"

namespace softrnic::tools {
namespace {

void shed_inherited_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE}) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(resource, &limit);
  }
  ::umask(S_IWGRP | S_IWOTH);
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  run_on(all_cpus());
  ask_for_prompt_wakeups();
}

void run_server(const control::FabricDirectory& directory, control::FabricDirectory::Claim claim,
                const std::vector<control::DeviceSpec>& kept) {
  shed_inherited_limits();
  std::vector<Fd> last_clients;
  try {
    daemon::Services services(directory, control::Installation::of_command());
    daemon::Server server(services, duplicate(claim.listener.get()));
    if (!kept.empty()) {
      server.keep(kept);
      fmt::print(stderr, "softrnic: fabric '{}' is up\n", directory.fabric());
    }
    last_clients = server.run();
  } catch (const std::exception& error) {
    const Fd starter(::accept4(claim.listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    directory.remove();
    if (starter && control::receive(starter)) {
      (void)send(starter,  // A starter that is gone needs no explanation.
                 control::Message::failure(errno_from_current_exception(), error.what()));
    }
    throw;
  }
  directory.remove();
  for (Fd& socket : last_clients) socket.release();  // They close as this process ends.
}

}  // namespace

void serve(const Selection& selection, const std::string& group) {
  const auto directory = group.empty() ? control::FabricDirectory(selection.fabric)
                                       : control::FabricDirectory(selection.fabric, group);
  const auto specs = control::decode_specs(selection.encoded_specs());
  auto claim = directory.claim();
  if (!claim) {
    fail(EBUSY, "fabric '{}' has a daemon already: end its programs, or use another --fabric",
         directory.fabric());
  }
  run_server(directory, std::move(*claim), specs);
}

void serve_on_demand(const std::string& fabric) {
  control::FabricDirectory::Claim claim{Fd(control::kDaemonLockFd), Fd(control::kDaemonListenerFd)};
  for (const Fd* fd : {&claim.lock, &claim.listener}) {
    check(::fcntl(fd->get(), F_SETFD, FD_CLOEXEC), "take over from a client");
  }
  // The starter may be anyone's program, and must not be left with a child that it did not ask for.
  if (check(::fork(), "detach the daemon") != 0) ::_exit(EXIT_SUCCESS);
  run_server(control::FabricDirectory(fabric), std::move(claim), {});
}

}  // namespace softrnic::tools
