// courier serve|call ADDRESS LEDGER [MISCHIEF]
//
// Moves checked data until its stdin ends, whatever happens to its peer or its device, and prints
// each such thing with the time. In round N the caller WRITEs a block, READs it back and SENDs, and
// the server checks the block and answers. Its memory is the file LEDGER, which outlives it.
//
// A byte on stdin makes it map other memory over its blocks, which must then stay untouched.

#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include "tests/soak/mischief.h"

namespace softrnic::tests {
namespace {

using Block = std::array<uint64_t, 4096>;

struct Ledger {
  uint64_t rounds;  // The last whose block this side knows to be in place.
  uint64_t mischief_rounds;
  alignas(
      4096) std::array<Block, 2> blocks;  // The server's, in turns. The caller's source and sink.
};

struct Target {
  uint64_t address;
  uint32_t key;
};

enum Request : uint8_t { kOther, kRead, kReceive, kKeepAlive };

void must(bool works, const char* action) {
  if (!works) throw std::system_error(errno, std::generic_category(), action);
}

void tell(const char* what) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  std::printf("%.4f %s\n", now.count(), what);
  (void)std::fflush(stdout);
}

Block block_of(uint64_t round) {
  Block block;
  std::ranges::generate(block, [word = round << 32]() mutable { return word++; });
  return block;
}

Ledger& map_ledger(const char* path) {
  const int file = ::open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  must(file >= 0 && ::ftruncate(file, sizeof(Ledger)) == 0, path);
  return *static_cast<Ledger*>(
      ::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

class Courier {
 public:
  Courier(bool serves, Ledger& ledger, std::string_view mischief)
      : serves_(serves), ledger_(ledger), mischief_(mischief) {}
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;

  ~Courier() {
    is_ending_ = true;
    if (troublemaker_.joinable()) troublemaker_.join();
    if (region_ != nullptr) rdma_dereg_mr(region_);
    if (id_ != nullptr) rdma_destroy_ep(id_);
    if (listener_ != nullptr) rdma_destroy_id(listener_);
    if (channel_ != nullptr) rdma_destroy_event_channel(channel_);
  }

  void run(const char* host) {
    start(host);
    for (;;) {
      const bool has_qp = region_ != nullptr;
      std::array<pollfd, 5> fds{{{STDIN_FILENO, POLLIN},
                                 {has_lost_cm_ ? -1 : channel_->fd, POLLIN},
                                 {has_qp ? id_->verbs->async_fd : -1, POLLIN},
                                 {has_qp ? id_->send_cq_channel->fd : -1, POLLIN},
                                 {has_qp ? id_->recv_cq_channel->fd : -1, POLLIN}}};
      if (::poll(fds.data(), fds.size(), 50) == 0) keep_alive();
      if (fds[0].revents != 0 && !take_order()) return;
      if (fds[1].revents != 0) on_cm_event();
      if (fds[2].revents != 0) on_async_event();
      if (fds[3].revents != 0) on_completions(id_->send_cq_channel);
      if (fds[4].revents != 0) on_completions(id_->recv_cq_channel);
    }
  }

 private:
  void start(const char* host) {
    const rdma_addrinfo hints{.ai_flags = serves_ ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP};
    rdma_addrinfo* address = nullptr;
    must(rdma_getaddrinfo(host, "7471", &hints, &address) == 0, "rdma_getaddrinfo");
    channel_ = rdma_create_event_channel();
    rdma_cm_id*& id = serves_ ? listener_ : id_;
    must(channel_ != nullptr && rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP) == 0,
         "rdma_create_id");
    if (serves_)
      must(rdma_bind_addr(id, address->ai_src_addr) == 0 && rdma_listen(id, 1) == 0, "rdma_listen");
    if (!serves_)
      must(rdma_resolve_addr(id, nullptr, address->ai_dst_addr, 5000) == 0, "rdma_resolve_addr");
    rdma_freeaddrinfo(address);
    tell("started");
  }

  // False at the end of the input.
  bool take_order() {
    char order = 0;
    if (::read(STDIN_FILENO, &order, 1) == 1) {
      is_remapped_ = true;
      must(::mmap(&ledger_.blocks, sizeof ledger_.blocks, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED,
           "mmap");
      tell("remapped");
      return true;
    }
    if (is_remapped_ && ledger_.blocks != decltype(ledger_.blocks){})
      throw std::logic_error("an old key has reached new memory");
    return false;
  }

  void join_peer() {
    uint8_t timeout = 15;  // Eight of them are 1.1 s.
    rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    ibv_qp_init_attr queues{.cap = {16, 4, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    must(rdma_create_qp(id_, nullptr, &queues) == 0, "rdma_create_qp");
    region_ = ibv_reg_mr(id_->pd, &ledger_, sizeof ledger_,
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    must(region_ != nullptr, "ibv_reg_mr");
    for (ibv_cq* cq : {id_->send_cq, id_->recv_cq}) ibv_req_notify_cq(cq, 0);
    post_receive();
    const Target own{reinterpret_cast<uintptr_t>(ledger_.blocks.data()), region_->rkey};
    rdma_conn_param parameters{&own, sizeof own, 1, 1, 0, 7, 7};
    must((serves_ ? rdma_accept : rdma_connect)(id_, &parameters) == 0, "connect");
  }

  void on_cm_event() {
    rdma_cm_event* event = nullptr;
    has_lost_cm_ = rdma_get_cm_event(channel_, &event) != 0 && errno != EINTR;
    if (has_lost_cm_) tell("the CM is gone");
    if (event == nullptr) return;
    const rdma_cm_event_type type = event->event;
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) id_ = event->id;
    if (type == RDMA_CM_EVENT_ESTABLISHED && !serves_)
      std::memcpy(&target_, event->param.conn.private_data, sizeof target_);
    rdma_ack_cm_event(event);
    tell(rdma_event_str(type));

    if (type == RDMA_CM_EVENT_ADDR_RESOLVED)
      must(rdma_resolve_route(id_, 5000) == 0, "rdma_resolve_route");
    if (type == RDMA_CM_EVENT_ROUTE_RESOLVED || type == RDMA_CM_EVENT_CONNECT_REQUEST) join_peer();
    if (type == RDMA_CM_EVENT_DISCONNECTED) rdma_disconnect(id_);
    is_running_ = type == RDMA_CM_EVENT_ESTABLISHED;
    if (is_running_ && !serves_) begin_round();
    if (is_running_ && !mischief_.empty())
      troublemaker_ = std::thread([this] {
        for (; !is_ending_; ++ledger_.mischief_rounds) make_mischief(mischief_, *id_->pd);
      });
  }

  void on_async_event() {
    ibv_async_event event{};
    if (ibv_get_async_event(id_->verbs, &event) != 0) return;
    ibv_ack_async_event(&event);
    tell(ibv_event_type_str(event.event_type));
  }

  void on_completions(ibv_comp_channel* channel) {
    ibv_cq* cq = nullptr;
    void* tag = nullptr;
    if (ibv_get_cq_event(channel, &cq, &tag) != 0) return;
    ibv_ack_cq_events(cq, 1);
    ibv_req_notify_cq(cq, 0);
    for (ibv_wc completion{}; ibv_poll_cq(cq, 1, &completion) == 1;) {
      if (completion.status != IBV_WC_SUCCESS) {
        is_running_ = false;
        tell(ibv_wc_status_str(completion.status));
      } else if (completion.wr_id == kKeepAlive) {
        awaits_keep_alive_ = false;
      } else if (completion.wr_id == kReceive && !serves_) {
        post_receive();
        begin_round();
      } else if (completion.wr_id != kOther) {
        if (serves_) post_receive();
        end_round();
      }
    }
  }

  void begin_round() {
    const uint64_t round = ledger_.rounds + 1;
    const uint64_t address = target_.address + round % 2 * sizeof(Block);
    auto& [source, sink] = ledger_.blocks;
    if (!is_remapped_) source = block_of(round);
    rdma_post_write(id_, tag(kOther), &source, sizeof source, region_, 0, address, target_.key);
    rdma_post_read(id_, tag(kRead), &sink, sizeof sink, region_, 0, address, target_.key);
  }

  void end_round() {
    const uint64_t round = ledger_.rounds + 1;
    if (!is_remapped_ && ledger_.blocks[serves_ ? round % 2 : 1] != block_of(round))
      throw std::logic_error("a block is wrong");
    ledger_.rounds = round;
    rdma_post_sendv(id_, tag(kOther), nullptr, 0, 0);
  }

  // Without a request, no one learns that a remote host has gone.
  void keep_alive() {
    if (is_running_ && !std::exchange(awaits_keep_alive_, true))
      rdma_post_writev(id_, tag(kKeepAlive), nullptr, 0, 0, 0, 1);
  }

  void post_receive() { rdma_post_recvv(id_, tag(kReceive), nullptr, 0); }
  static void* tag(Request request) { return reinterpret_cast<void*>(request); }

  const bool serves_;
  Ledger& ledger_;
  std::string_view mischief_;
  rdma_event_channel* channel_ = nullptr;
  rdma_cm_id* listener_ = nullptr;
  rdma_cm_id* id_ = nullptr;
  ibv_mr* region_ = nullptr;
  Target target_{};
  bool is_running_ = false;
  bool is_remapped_ = false;
  bool has_lost_cm_ = false;
  bool awaits_keep_alive_ = false;
  std::atomic<bool> is_ending_ = false;
  std::thread troublemaker_;
};

}  // namespace
}  // namespace softrnic::tests

// A call that fails is reported and is no failure: the device may have been killed.
int main(int count, char** arguments) try {
  using namespace softrnic::tests;
  if (count < 4) throw std::invalid_argument("give serve or call, an address and a file");
  const std::string_view mischief = count > 4 ? arguments[4] : "";
  prepare_mischief(mischief);
  Courier(std::string_view(arguments[1]) == "serve", map_ledger(arguments[3]), mischief)
      .run(arguments[2]);
  return 0;
} catch (const std::system_error& error) {
  softrnic::tests::tell(error.what());
  return 0;
} catch (const std::exception& error) {
  softrnic::tests::tell(error.what());
  return 1;
}
