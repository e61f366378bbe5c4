#include "tests/soak/mischief.h"

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <vector>

namespace softrnic::tests {
namespace {

void insist(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(std::string("it is not true that ") + claim);
}

void fork_and_spawn() {
  const pid_t child = ::fork();
  if (child == 0) std::exit(7);  // With the handlers that _exit would skip.
  int status = 0;
  insist(::waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7, "a child exits");
  insist(std::system("ibv_devices >/dev/null") == 0, "system() works");
}

template <typename Wait>
void cancel_while(Wait wait) {
  pthread_t thread{};
  ::pthread_create(
      &thread, nullptr,
      [](void* call) -> void* {
        for (;;) (*static_cast<Wait*>(call))();
      },
      &wait);
  ::usleep(std::rand() % 500);
  ::pthread_cancel(thread);
  void* result = nullptr;
  ::pthread_join(thread, &result);
  insist(result == PTHREAD_CANCELED, "a waiting thread can be cancelled");
}

void cancel_waits(ibv_context* context) {
  ibv_comp_channel* completions = ibv_create_comp_channel(context);
  rdma_event_channel* events = rdma_create_event_channel();
  ibv_cq* cq = nullptr;
  void* tag = nullptr;
  rdma_cm_event* event = nullptr;
  ibv_port_attr port{};
  cancel_while([&] { ibv_get_cq_event(completions, &cq, &tag); });
  cancel_while([&] { rdma_get_cm_event(events, &event); });
  cancel_while([&] {
    ibv_query_port(context, 1, &port);
    ::pthread_testcancel();
  });
  rdma_destroy_event_channel(events);
  insist(ibv_destroy_comp_channel(completions) == 0, "the channel can then be destroyed");
}

void unmap_registered(ibv_pd& pd) {
  constexpr size_t kSize = 1 << 20;
  void* memory = ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ibv_mr* region = ibv_reg_mr(&pd, memory, kSize, 0);
  ::munmap(memory, kSize);
  insist(region != nullptr && ibv_dereg_mr(region) == 0, "a region outlives its memory");
}

// With each number of spare descriptors, an attempt either works or says what it lacks.
void run_out_of_descriptors(ibv_device* device) {
  std::vector<int> taken;
  for (int fd = 0; (fd = ::dup(STDIN_FILENO)) >= 0;) taken.push_back(fd);
  bool works = false;
  for (; !taken.empty(); taken.pop_back()) {
    if (!works) {
      ibv_context* context = ibv_open_device(device);
      ibv_comp_channel* completions =
          context != nullptr ? ibv_create_comp_channel(context) : nullptr;
      rdma_event_channel* events = completions != nullptr ? rdma_create_event_channel() : nullptr;
      works = events != nullptr;
      insist(works || errno == EMFILE, "the error is EMFILE");
      if (events != nullptr) rdma_destroy_event_channel(events);
      if (completions != nullptr) ibv_destroy_comp_channel(completions);
      if (context != nullptr) ibv_close_device(context);
    }
    ::close(taken.back());
  }
  insist(works, "it works again once there are descriptors");
}

}  // namespace

void prepare_mischief(std::string_view kind) {
  if (kind == "descriptors") {
    const rlimit few{100, 100};
    ::setrlimit(RLIMIT_NOFILE, &few);
  }
  if (kind ==
      "signals") {  // From the start, so that they also hit the setup. None restarts a call.
    struct sigaction action{};
    action.sa_handler = [](int) {};
    ::sigaction(SIGALRM, &action, nullptr);
    const itimerval often{{0, 200}, {0, 200}};
    ::setitimer(ITIMER_REAL, &often, nullptr);
  }
}

void make_mischief(std::string_view kind, ibv_pd& pd) {
  if (kind == "fork") fork_and_spawn();
  if (kind == "cancel") cancel_waits(pd.context);
  if (kind == "unmap") unmap_registered(pd);
  if (kind == "descriptors") run_out_of_descriptors(pd.context->device);
  ::usleep(1000);
}

}  // namespace softrnic::tests
