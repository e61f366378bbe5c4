// What connection_rate does, with TCP on the loopback. Prints the connections per second.

#include <sys/wait.h>

#include "base/fd.h"
#include "dataplane/wire/socket_address.h"

using namespace softrnic;

int main() try {
  constexpr int kCount = 5000;
  auto address = wire::SocketAddress::make(wire::Gid::from_ipv4({127, 0, 0, 1}), 0);
  socklen_t size = address.size();
  const Fd listener(sys::socket(AF_INET, SOCK_STREAM));
  check(::bind(listener.get(), &address.any, size), "bind");
  check(::listen(listener.get(), 1), "listen");
  check(::getsockname(listener.get(), &address.any, &size), "name the listener");
  const pid_t server = check(::fork(), "start the server");

  const Instant start = Clock::now();
  for (uint64_t number = 0, message = 0; number < kCount; ++number) {
    if (server == 0) {
      const Fd socket(check(::accept(listener.get(), nullptr, nullptr), "accept"));
      check(sys::read(socket.get(), &message, sizeof message), "read");
    } else {
      const Fd socket(sys::socket(AF_INET, SOCK_STREAM));
      check(sys::connect(socket.get(), &address, size), "connect");
      check(sys::write(socket.get(), &number, sizeof number), "write");
      check(sys::read(socket.get(), &message, sizeof message), "wait for the end");
    }
  }
  if (server == 0) return 0;
  fmt::print("{}\n", kCount / std::chrono::duration<double>(Clock::now() - start).count());
  return ::waitpid(server, nullptr, 0) == server ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
