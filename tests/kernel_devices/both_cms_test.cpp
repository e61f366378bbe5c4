// Stock librdmacm under `softrnic run`, where KERNEL_ADDRESS is on the kernel's device
// KERNEL_DEVICE and 127.0.0.1 is on the host-only device.

#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <memory>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr int kTimeoutMs = 60'000;

void must(bool has_worked, const std::string& what) {
  if (!has_worked) throw std::system_error(errno, std::generic_category(), what);
}

void wait_until(auto condition) {
  const auto give_up = std::chrono::steady_clock::now() + kTimeoutMs * 1ms;
  while (!condition()) {
    must(std::chrono::steady_clock::now() < give_up, "gave up waiting");
    std::this_thread::sleep_for(1ms);
  }
}

struct Side {
  std::string ip;
  std::string device;
};

Side ours() { return {"127.0.0.1", "roce0"}; }
Side kernels() {
  const char* ip = std::getenv("KERNEL_ADDRESS");
  const char* device = std::getenv("KERNEL_DEVICE");
  if (ip == nullptr || device == nullptr)
    throw std::runtime_error("set KERNEL_ADDRESS and KERNEL_DEVICE");
  return {ip, device};
}
std::array<Side, 2> both_sides() { return {kernels(), ours()}; }

struct Address {
  explicit Address(const std::string& ip, uint16_t port = 0) : ipv4{AF_INET, port} {
    must(inet_pton(AF_INET, ip.c_str(), &ipv4.sin_addr) == 1, ip);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&ipv4); }
  sockaddr_in ipv4;
};

void destroy(rdma_cm_id* id) {
  if (id->qp != nullptr) rdma_destroy_qp(id);
  EXPECT_EQ(rdma_destroy_id(id), 0);
}
using Id = std::unique_ptr<rdma_cm_id, decltype(&destroy)>;
using Event = std::unique_ptr<rdma_cm_event, decltype(&rdma_ack_cm_event)>;

std::string device_of(const Id& id) { return id->verbs != nullptr ? id->verbs->device->name : ""; }
int bind_to(const Id& id, const std::string& ip, uint16_t port = 0) {
  return rdma_bind_addr(id.get(), Address(ip, port).get()) == 0 ? 0 : errno;
}
// Linux gives the second where one of the two addresses is the wildcard.
bool is_taken(int error) { return error == EADDRINUSE || error == EADDRNOTAVAIL; }
void resolve(const Id& id, const std::string& ip, uint16_t port = 0) {
  must(rdma_resolve_addr(id.get(), nullptr, Address(ip, port).get(), kTimeoutMs) == 0, "resolve");
}
void set(const Id& id, int name, auto value) {
  must(rdma_set_option(id.get(), RDMA_OPTION_ID, name, &value, sizeof value) == 0, "set an option");
}

class Channel {
 public:
  Channel() { must(channel_ != nullptr, "create a channel"); }

  rdma_event_channel* get() const { return channel_.get(); }
  bool is_readable(int timeout_ms = 0) const {
    pollfd entry{channel_->fd, POLLIN};
    return poll(&entry, 1, timeout_ms) == 1;
  }
  Id make_id(rdma_port_space space = RDMA_PS_TCP) const {
    rdma_cm_id* id = nullptr;
    must(rdma_create_id(get(), &id, nullptr, space) == 0, "create an id");
    return {id, destroy};
  }
  Event expect(rdma_cm_event_type type) const {
    rdma_cm_event* raw = nullptr;
    must(is_readable(kTimeoutMs) && rdma_get_cm_event(get(), &raw) == 0, rdma_event_str(type));
    Event event(raw, rdma_ack_cm_event);
    errno = std::abs(event->status);
    must(event->event == type, std::string("unexpected ") + rdma_event_str(event->event));
    return event;
  }
  void find_route(const Id& id, const std::string& ip, uint16_t port = 0) const {
    resolve(id, ip, port);
    EXPECT_EQ(expect(RDMA_CM_EVENT_ADDR_RESOLVED)->id, id.get());
    must(rdma_resolve_route(id.get(), kTimeoutMs) == 0, "resolve the route");
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

 private:
  std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)> channel_{
      rdma_create_event_channel(), rdma_destroy_event_channel};
};

// An id with a QP, and one receive posted.
class End {
 public:
  explicit End(Id given) : id(std::move(given)) {
    ibv_qp_init_attr wanted{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    must(rdma_create_qp(id.get(), nullptr, &wanted) == 0, "create a QP");
    mr_.reset(rdma_reg_msgs(id.get(), buffers_.data(), sizeof buffers_));
    must(mr_ && rdma_post_recv(id.get(), nullptr, buffers_[0].data(), kSize, mr_.get()) == 0,
         "post a receive");
  }

  void send(const std::string& text) {
    text.copy(buffers_[1].data(), kSize - 1);
    must(rdma_post_send(id.get(), nullptr, buffers_[1].data(), kSize, mr_.get(), 0) == 0, "send");
    complete(id->send_cq);
  }
  std::string receive() {
    complete(id->recv_cq);
    return buffers_[0].data();
  }

  Id id;

 private:
  static constexpr size_t kSize = 64;

  static void complete(ibv_cq* cq) {
    ibv_wc completion{};
    wait_until([&] { return ibv_poll_cq(cq, 1, &completion) == 1; });
    EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
  }

  std::array<std::array<char, kSize>, 2> buffers_{};
  std::unique_ptr<ibv_mr, decltype(&rdma_dereg_mr)> mr_{nullptr, rdma_dereg_mr};
};

struct Connection {
  Connection(const Channel& listening, const Id& listener, const std::string& ip) {
    rdma_conn_param parameters{.responder_resources = 1, .initiator_depth = 1, .retry_count = 7};
    Id id = calling.make_id();
    calling.find_route(id, ip, rdma_get_src_port(listener.get()));
    client = std::make_unique<End>(std::move(id));
    must(rdma_connect(client->id.get(), &parameters) == 0, "connect");
    {
      const Event request = listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
      EXPECT_EQ(request->listen_id, listener.get());
      server = std::make_unique<End>(Id(request->id, destroy));
    }
    must(rdma_accept(server->id.get(), &parameters) == 0, "accept");
    calling.expect(RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(listening.expect(RDMA_CM_EVENT_ESTABLISHED)->id, server->id.get());
  }

  Channel calling;
  std::unique_ptr<End> client;
  std::unique_ptr<End> server;
};

// A thread that is blocked in rdma_get_cm_event().
class Waiter {
 public:
  explicit Waiter(const Channel& channel) : channel_(channel) {
    pthread_create(&thread, nullptr, &Waiter::run, this);
    wait_until_asleep();
  }
  void wait_until_asleep() const {
    wait_until([&] {
      int call = 0;
      std::ifstream("/proc/self/task/" + std::to_string(tid_) + "/syscall") >> call;
      return call == SYS_ppoll;
    });
  }
  // 0, the call's errno, or ECANCELED.
  int join() {
    pthread_join(thread, nullptr);
    return outcome_;
  }

  pthread_t thread{};

 private:
  static void* run(void* argument) {
    auto& self = *static_cast<Waiter*>(argument);
    self.tid_ = gettid();
    rdma_cm_event* event = nullptr;
    self.outcome_ =
        rdma_get_cm_event(self.channel_.get(), &event) == 0 ? rdma_ack_cm_event(event) : errno;
    return nullptr;
  }

  const Channel& channel_;
  std::atomic<pid_t> tid_ = 0;
  int outcome_ = ECANCELED;
};

std::atomic<int> signals_handled;

void handle(int signal, int flags) {
  struct sigaction action{};
  action.sa_handler = [](int) { ++signals_handled; };
  action.sa_flags = flags;
  sigaction(signal, &action, nullptr);
}

TEST(BothCms, OneWildcardListenerHoldsAConnectionOfEachKind) {
  const Channel channel;
  const Id listener = channel.make_id();
  ASSERT_EQ(rdma_listen(listener.get(), 4), 0);
  EXPECT_EQ(device_of(listener), "");
  Connection by_kernel(channel, listener, kernels().ip);
  Connection by_us(channel, listener, ours().ip);

  for (const auto& [connection, side] : {std::pair(&by_kernel, kernels()), {&by_us, ours()}}) {
    EXPECT_EQ(device_of(connection->client->id), side.device);
    EXPECT_EQ(device_of(connection->server->id), side.device);
    connection->client->send("to " + side.device);
    EXPECT_EQ(connection->server->receive(), "to " + side.device);
    connection->server->send("from " + side.device);
    EXPECT_EQ(connection->client->receive(), "from " + side.device);
  }
  for (Connection* connection : {&by_kernel, &by_us}) {
    ASSERT_EQ(rdma_disconnect(connection->client->id.get()), 0);
    EXPECT_EQ(channel.expect(RDMA_CM_EVENT_DISCONNECTED)->id, connection->server->id.get());
    connection->server.reset();
  }
}

TEST(BothCms, AMigratedListenerAndItsConnectionsReportToTheNewChannel) {
  const std::array<Channel, 3> channels;
  const Id listener = channels[0].make_id();
  ASSERT_EQ(rdma_listen(listener.get(), 4), 0);
  ASSERT_EQ(rdma_migrate_id(listener.get(), channels[1].get()), 0);
  for (const Side& side : both_sides()) {
    const Connection connection(channels[1], listener, side.ip);
    ASSERT_EQ(rdma_migrate_id(connection.server->id.get(), channels[2].get()), 0);
    ASSERT_EQ(rdma_disconnect(connection.client->id.get()), 0);
    channels[2].expect(RDMA_CM_EVENT_DISCONNECTED);
  }
  EXPECT_FALSE(channels[0].is_readable());
}

TEST(BothCms, AnUnreadEventMovesWithItsId) {
  for (const Side& side : both_sides()) {
    const Channel from;
    const Channel to;
    const Id id = from.make_id();
    resolve(id, side.ip);
    ASSERT_TRUE(from.is_readable(kTimeoutMs));
    ASSERT_EQ(rdma_migrate_id(id.get(), to.get()), 0);
    EXPECT_FALSE(from.is_readable());
    to.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(device_of(id), side.device);
  }
}

TEST(BothCms, TheDescriptorIsReadableExactlyWhileAnEventWaits) {
  const Channel channel;
  fcntl(channel.get()->fd, F_SETFL, O_NONBLOCK);
  const int edges = epoll_create1(0);
  epoll_event edge{EPOLLIN | EPOLLET};
  ASSERT_EQ(epoll_ctl(edges, EPOLL_CTL_ADD, channel.get()->fd, &edge), 0);
  std::vector<Id> ids;
  for (const Side& side : {kernels(), ours(), kernels()}) {
    resolve(ids.emplace_back(channel.make_id()), side.ip);
    EXPECT_EQ(epoll_wait(edges, &edge, 1, kTimeoutMs), 1);
  }
  close(edges);
  ids.pop_back();  // Its event goes with it.
  channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_FALSE(channel.is_readable());
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(rdma_get_cm_event(channel.get(), &event), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST(BothCms, AWaitEndsForASignalUnlessItsHandlerRestarts) {
  handle(SIGUSR1, 0);
  handle(SIGUSR2, SA_RESTART);
  const Channel channel;
  Waiter interrupted(channel);
  pthread_kill(interrupted.thread, SIGUSR1);
  EXPECT_EQ(interrupted.join(), EINTR);

  for (const Side& side : both_sides()) {
    Waiter restarted(channel);
    signals_handled = 0;
    pthread_kill(restarted.thread, SIGUSR2);
    wait_until([] { return signals_handled == 1; });
    restarted.wait_until_asleep();
    const Id id = channel.make_id();
    resolve(id, side.ip);
    EXPECT_EQ(restarted.join(), 0);
  }
}

TEST(BothCms, ACancelledWaitLeavesTheChannelUsable) {
  const Channel channel;
  Waiter waiter(channel);
  pthread_cancel(waiter.thread);
  EXPECT_EQ(waiter.join(), ECANCELED);
  channel.find_route(channel.make_id(), kernels().ip);
}

TEST(BothCms, DestroyingAnIdWaitsForTheAcknowledgementOfItsEvents) {
  for (const Side& side : both_sides()) {
    const Channel channel;
    Id id = channel.make_id();
    ASSERT_EQ(bind_to(id, "0.0.0.0"), 0);
    const uint16_t port = rdma_get_src_port(id.get());
    resolve(id, side.ip);
    Event event = channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(device_of(id), side.device);
    EXPECT_EQ(rdma_get_src_port(id.get()), port);

    std::atomic<bool> is_destroyed = false;
    const std::jthread destroyer([&] {
      id.reset();
      is_destroyed = true;
    });
    wait_until([&] { return bind_to(channel.make_id(), "0.0.0.0", port) == 0; });
    EXPECT_FALSE(is_destroyed);
    event.reset();
  }
}

TEST(BothCms, TheWildcardNeedsItsPortOnBothSides) {
  const Channel channel;
  for (const Side& side : both_sides()) {
    Id holder = channel.make_id();
    ASSERT_EQ(bind_to(holder, side.ip), 0);
    EXPECT_EQ(device_of(holder), side.device);
    const uint16_t port = rdma_get_src_port(holder.get());
    const Id wildcard = channel.make_id();
    EXPECT_TRUE(is_taken(bind_to(wildcard, "0.0.0.0", port)));
    holder.reset();
    EXPECT_EQ(bind_to(wildcard, "0.0.0.0", port), 0);
    for (const Side& any : both_sides())
      EXPECT_TRUE(is_taken(bind_to(channel.make_id(), any.ip, port)));
  }
}

TEST(BothCms, OptionsFollowAnIdIntoTheKernel) {
  const Channel channel;
  const std::array ids{channel.make_id(), channel.make_id()};
  for (const Id& id : ids) set(id, RDMA_OPTION_ID_REUSEADDR, 1);
  ASSERT_EQ(bind_to(ids[0], kernels().ip), 0);
  EXPECT_EQ(bind_to(ids[1], kernels().ip, rdma_get_src_port(ids[0].get())), 0);
}

TEST(KernelRoce, TheTosReachesThePath) {
  const Channel channel;
  const Id id = channel.make_id();
  set(id, RDMA_OPTION_ID_TOS, uint8_t{0x60});
  channel.find_route(id, kernels().ip);
  ASSERT_EQ(id->route.num_paths, 1);
  EXPECT_EQ(id->route.path_rec->traffic_class, 0x60);
}

TEST(KernelRoce, OneChannelJoinsAndLeavesAGroupOnEachSide) {
  const Channel channel;
  Address group("239.1.2.3");
  std::vector<Id> ids;
  for (const Side& side : both_sides()) {
    const Id& id = ids.emplace_back(channel.make_id(RDMA_PS_UDP));
    ASSERT_EQ(bind_to(id, side.ip), 0);
    ASSERT_EQ(rdma_join_multicast(id.get(), group.get(), &group), 0);
    const Event event = channel.expect(RDMA_CM_EVENT_MULTICAST_JOIN);
    EXPECT_EQ(event->id, id.get());
    EXPECT_EQ(event->param.ud.private_data, &group);
  }
  for (const Id& id : ids) EXPECT_EQ(rdma_leave_multicast(id.get(), group.get()), 0);
}

TEST(BothCms, AForkedChildKeepsNothingOfItsParentsChannel) {
  const Channel channel;
  const int fd = channel.get()->fd;
  const pid_t child = fork();
  if (child == 0) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP) == 0) _exit(1);
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (std::filesystem::read_symlink(entry) == "/dev/infiniband/rdma_cm") _exit(2);
    }
    // dup2() closes the channel without a call of close(), and an eventfd has the same inode.
    const uint64_t one = 1;
    _exit(write(dup2(eventfd(0, 0), fd), &one, sizeof one) == sizeof one ? 0 : 3);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  channel.find_route(channel.make_id(), kernels().ip);
}

}  // namespace
