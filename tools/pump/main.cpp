// The daemon starts this program for each DPDK port. It is a process of its own because DPDK can
// start only once in one, and so that a driver's crash does not take the connection manager along.

#include "base/log.h"
#include "control/pump_protocol.h"
#include "tools/pump/pump.h"

using namespace softrnic;

int main(int argc, char** argv) {
  const Fd daemon(control::kPumpSocketFd);
  try {
    auto start = argc == 2 ? control::receive(daemon) : std::nullopt;
    if (!start) {
      log::error("this program is the daemon's: use `softrnic run --device netdev=NAME,link=dpdk`");
      return EXIT_FAILURE;
    }
    tools::Pump pump(daemon, std::move(*start), argv[1]);
    send(daemon, control::Message::of(control::PumpReady{}));
    pump.run();
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    send(daemon, control::Message::failure(errno_from_current_exception(), error.what()));
    return EXIT_FAILURE;
  }
}
