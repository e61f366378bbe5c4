// idle_peer listen|call ADDRESS PORT
//
// Holds one connection, and sends nothing. It disconnects when its stdin becomes readable, and
// prints the event that ends the connection.

#include <poll.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cerrno>
#include <iostream>
#include <string_view>
#include <system_error>

namespace {

void must(int result) {
  if (result != 0) throw std::system_error(errno, std::generic_category());
}

rdma_cm_id* join_peer(bool listens, const char* host, const char* port) {
  const rdma_addrinfo hints{.ai_flags = listens ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* address = nullptr;
  must(rdma_getaddrinfo(host, port, &hints, &address));
  ibv_qp_init_attr qp{.cap = {1, 1, 1, 1, 0}};
  rdma_cm_id* id = nullptr;
  must(rdma_create_ep(&id, address, nullptr, &qp));
  rdma_freeaddrinfo(address);
  if (listens) {
    must(rdma_listen(id, 0));
    must(rdma_get_request(id, &id));
  }
  must(listens ? rdma_accept(id, nullptr) : rdma_connect(id, nullptr));
  return id;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("give listen or call, an address and a port");
  rdma_cm_id* id = join_peer(std::string_view(argv[1]) == "listen", argv[2], argv[3]);
  rdma_event_channel* channel = rdma_create_event_channel();
  must(rdma_migrate_id(id, channel));
  std::cout << "established\n" << std::flush;

  std::array<pollfd, 2> waits{{{0, POLLIN}, {channel->fd, POLLIN}}};
  ::poll(waits.data(), waits.size(), -1);
  if (waits[0].revents != 0) must(rdma_disconnect(id));
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(channel, &event));
  std::cout << rdma_event_str(event->event) << ' ' << event->status << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "idle_peer: " << error.what() << '\n';
  return 1;
}
