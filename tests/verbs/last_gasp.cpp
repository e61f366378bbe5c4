// last_gasp [SERVER]
//
// The server polls for a message and vanishes the moment that it has one. The client prints the
// status of its send.

#include <rdma/rdma_verbs.h>
#include <unistd.h>

#include <cstdio>

int main(int argc, char** argv) {
  const bool is_server = argc == 1;
  const rdma_addrinfo hints{.ai_flags = is_server ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* address = nullptr;
  ibv_qp_init_attr queues{.cap = {1, 1, 1, 1}, .sq_sig_all = 1};
  rdma_cm_id* id = nullptr;
  if (rdma_getaddrinfo(is_server ? "0.0.0.0" : argv[1], "7471", &hints, &address) != 0 ||
      rdma_create_ep(&id, address, nullptr, &queues) != 0) {
    return 1;
  }
  ibv_wc completion{};
  if (is_server) {
    if (rdma_listen(id, 1) != 0 || rdma_get_request(id, &id) != 0 ||
        rdma_post_recvv(id, nullptr, nullptr, 0) != 0 || rdma_accept(id, nullptr) != 0) {
      return 1;
    }
    while (ibv_poll_cq(id->recv_cq, 1, &completion) == 0) {
    }
    ::_exit(completion.status);
  }
  if (rdma_connect(id, nullptr) != 0) return 1;
  ::usleep(50'000);  // The case of interest is a server that has been polling for a while.
  if (rdma_post_sendv(id, nullptr, nullptr, 0, 0) != 0 ||
      rdma_get_send_comp(id, &completion) != 1) {
    return 1;
  }
  return std::puts(ibv_wc_status_str(completion.status)) < 0 ? 1 : 0;
}
