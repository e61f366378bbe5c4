// thread_rate THREADS
//
// Prints the millions of 8-byte WRITEs a second that so many threads complete on one context. Each
// thread has its own CQ and its own pair of QPs.

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/time.h"
#include "bench/verbs.h"

namespace softrnic {
namespace {

constexpr uint32_t kDepth = 64;
constexpr Duration kWarmUp = 200ms;
constexpr Duration kLength = 1s;

void connect(ibv_qp* qp, const ibv_qp* peer) {
  connect_locally(qp, {.path_mtu = IBV_MTU_4096,
                       .dest_qp_num = peer->qp_num,
                       .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                       .timeout = 14,
                       .retry_cnt = 7});
}

// Returns the number of WRITEs that completed in the kLength from `start` on.
uint64_t write_from(Instant start, ibv_pd* pd) {
  ibv_cq* cq = made(ibv_create_cq(pd->context, kDepth, nullptr, nullptr, 0));
  ibv_qp_init_attr shape{nullptr, cq, cq, nullptr, {kDepth, 1, 1, 1, 0}, IBV_QPT_RC, 1};
  ibv_qp* writer = made(ibv_create_qp(pd, &shape));
  ibv_qp* target = made(ibv_create_qp(pd, &shape));
  connect(writer, target);
  connect(target, writer);
  std::array<uint64_t, 2> words{};
  ibv_mr* mr =
      made(ibv_reg_mr(pd, &words, sizeof words, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
  ibv_sge source{reinterpret_cast<uintptr_t>(words.data()), sizeof words[0], mr->lkey};
  ibv_send_wr request{
      .sg_list = &source, .num_sge = 1, .wr = {.rdma = {source.addr + source.length, mr->rkey}}};

  uint64_t completed = 0;
  std::array<ibv_wc, kDepth> completions{};
  int room = kDepth;
  for (Instant now = Clock::now(); now < start + kLength; now = Clock::now()) {
    for (ibv_send_wr* bad = nullptr; room > 0; --room)
      check(-ibv_post_send(writer, &request, &bad), "post");
    room = check(ibv_poll_cq(cq, kDepth, completions.data()), "poll");
    if (room > 0 && completions[room - 1].status != IBV_WC_SUCCESS) fail(EIO, "a WRITE has failed");
    if (now >= start) completed += room;
  }
  ibv_dereg_mr(mr);
  return completed;
}

}  // namespace
}  // namespace softrnic

int main(int count, char** arguments) try {
  using namespace softrnic;
  ibv_pd* pd = made(ibv_alloc_pd(made(ibv_open_device(made(*made(ibv_get_device_list(nullptr)))))));
  const Instant start = Clock::now() + kWarmUp;
  std::atomic<uint64_t> completed = 0;
  std::vector<std::jthread> threads(count > 1 ? std::stoul(arguments[1]) : 1);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] { completed += write_from(start, pd); });
  threads.clear();
  std::printf("%f\n", static_cast<double>(completed) / (kLength / 1us));
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "thread_rate: %s\n", error.what());
  return 1;
}
