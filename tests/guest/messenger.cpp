// messenger serve|call ADDRESS ENDPOINTS MESSAGES [small-stack]
//
// The caller opens so many endpoints, sends so many messages of 64 KiB on the last, and exits as
// soon as they have completed. Only the start of a message is initialized. The server checks and
// answers each one. Every verb that succeeds must leave errno alone.

#include <rdma/rdma_verbs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

namespace {

constexpr size_t kSize = 64 << 10;
constexpr int kUntouched = EDOM;

bool serves;
int endpoints;
int messages;
rdma_addrinfo* address;

void must(bool works, const char* action) {
  if (works) return;
  std::perror(action);
  std::_Exit(1);
}

template <typename Verb>
void keeps_errno(const char* name, Verb verb) {
  errno = kUntouched;
  must(verb(), name);
  must(errno == kUntouched, name);
}

ibv_wc wait_for_success(ibv_cq* cq) {
  ibv_wc completion{};
  for (int count = 0; count == 0;) {
    keeps_errno("ibv_req_notify_cq", [&] { return ibv_req_notify_cq(cq, 0) == 0; });
    keeps_errno("ibv_poll_cq", [&] { return (count = ibv_poll_cq(cq, 1, &completion)) >= 0; });
    if (count > 0) break;
    void* tag = nullptr;
    keeps_errno("ibv_get_cq_event", [&] { return ibv_get_cq_event(cq->channel, &cq, &tag) == 0; });
    ibv_ack_cq_events(cq, 1);
  }
  must(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
  return completion;
}

void exchange(rdma_cm_id* id, rdma_cm_id* listener) {
  auto* memory = static_cast<char*>(std::malloc((messages + 1) * kSize));
  char* spare = memory + messages * kSize;
  ibv_mr* mr = nullptr;
  keeps_errno("ibv_reg_mr",
              [&] { return (mr = rdma_reg_msgs(id, memory, (messages + 1) * kSize)); });
  for (int i = 0; i < messages; ++i) {
    char* buffer = serves ? memory + i * kSize : spare;
    keeps_errno("ibv_post_recv",
                [&] { return rdma_post_recv(id, nullptr, buffer, kSize, mr) == 0; });
  }
  must((listener != nullptr ? rdma_accept : rdma_connect)(id, nullptr) == 0, "connect");
  for (int i = 0; i < messages; ++i) {
    char* message = memory + i * kSize;
    if (serves) wait_for_success(id->recv_cq);
    if (serves) must(*message == static_cast<char>(i), "a message is wrong");
    *message = static_cast<char>(i);
    keeps_errno("ibv_post_send", [&] {
      return rdma_post_send(id, nullptr, message, serves ? 8 : kSize, mr, 0) == 0;
    });
  }
  for (int i = 0; i < messages && !serves; ++i) wait_for_success(id->send_cq);
  keeps_errno("ibv_destroy_qp", [&] { return rdma_destroy_qp(id), true; });
  keeps_errno("ibv_dereg_mr", [&] { return rdma_dereg_mr(mr) == 0; });
  std::free(memory);
}

void run() {
  const auto depth = static_cast<uint32_t>(messages);
  ibv_qp_init_attr queues{.cap = {depth, depth, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  rdma_cm_id* listener = nullptr;
  if (serves) {
    must(rdma_create_ep(&listener, address, nullptr, &queues) == 0, "rdma_create_ep");
    must(rdma_listen(listener, 8) == 0, "rdma_listen");
  }
  std::vector<rdma_cm_id*> ids(endpoints);
  for (rdma_cm_id*& id : ids) {
    ibv_qp_init_attr own = queues;
    must((serves ? rdma_get_request(listener, &id) : rdma_create_ep(&id, address, nullptr, &own)) ==
             0,
         "make an endpoint");
    if (&id != &ids.back())
      must((serves ? rdma_accept : rdma_connect)(id, nullptr) == 0, "connect");
  }
  exchange(ids.back(), listener);
  for (rdma_cm_id* id : ids) rdma_destroy_ep(id);
  if (listener != nullptr) rdma_destroy_ep(listener);
}

// With a page below it that ends the program.
void run_on_small_stack() {
  constexpr size_t kGuard = 64 << 10;
  constexpr size_t kStack = 16 << 10;
  auto* memory = static_cast<char*>(
      ::mmap(nullptr, kGuard + kStack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ::mprotect(memory + kGuard, kStack, PROT_READ | PROT_WRITE);
  ucontext_t caller{};
  ucontext_t fibre{};
  ::getcontext(&fibre);
  fibre.uc_stack = {memory + kGuard, 0, kStack};
  fibre.uc_link = &caller;
  ::makecontext(&fibre, run, 0);
  ::swapcontext(&caller, &fibre);
}

}  // namespace

int main(int count, char** arguments) {
  must(count >= 5, "usage: messenger serve|call ADDRESS ENDPOINTS MESSAGES [small-stack]");
  serves = std::string_view(arguments[1]) == "serve";
  endpoints = static_cast<int>(std::strtol(arguments[3], nullptr, 10));
  messages = static_cast<int>(std::strtol(arguments[4], nullptr, 10));
  const rdma_addrinfo hints{.ai_flags = serves ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP};
  must(rdma_getaddrinfo(arguments[2], "7471", &hints, &address) == 0, "rdma_getaddrinfo");
  count > 5 ? run_on_small_stack() : run();
  rdma_freeaddrinfo(address);
}
