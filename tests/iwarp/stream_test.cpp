// The engine under streams that cut its bytes anywhere: simulated ones, and the kernel's.

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/wait.h>

#include "dataplane/link/tcp/tcp_streams.h"
#include "tests/iwarp/testbed.h"

namespace softrnic::iwarp::testing {
namespace {

// One of each message, with every amount of padding. `cut` gets the chance to hold back the
// streams. Returns their length.
size_t exchange(const wire::MpaSettings& settings, const std::function<void(Pipe&)>& cut) {
  Testbed bed;
  const queue::QpConfig small{.capacity = {8, 8, 1, 1}};
  auto [client, server, to_server, to_client] =
      bed.connect(bed.client_host().create_qp(small), bed.server_host().create_qp(small),
                  {settings, settings, 4, 536});
  const Buffer& message = client.random_buffer(701);
  const Buffer& written = server.zeroed_buffer(704);
  const Buffer& received = server.zeroed_buffer(602);
  const Buffer& read = client.zeroed_buffer(699);
  const Buffer& word = server.zeroed_buffer(8);
  server.post_receive(0, received);
  server.post_receive(1, received);
  client.post({0, IBV_WR_RDMA_WRITE_WITH_IMM, {message}, written.slice(3, 701)});
  client.post_send(1, message.slice(0, 602));
  client.post_read(2, read, written.slice(3, 699));
  client.post_fetch_add(3, client.zeroed_buffer(8), word, 9);

  for (Pipe* pipe : {&to_server, &to_client}) cut(*pipe);
  for (Pipe* pipe : {&to_server, &to_client}) {
    bed.run();
    pipe->arrived = SIZE_MAX;
    if (pipe->capacity > 1) pipe->capacity = SIZE_MAX;
  }
  bed.run();
  EXPECT_EQ(client.completions(), all_succeeded(4));
  EXPECT_EQ(server.completions(), all_succeeded(2));
  EXPECT_EQ(received.bytes, message.copy(0, 602));
  EXPECT_EQ(written.copy(3, 701), message.bytes);
  EXPECT_EQ(read.bytes, message.copy(0, 699));
  EXPECT_EQ(word.word(), 9U);
  return std::max(to_server.bytes.size(), to_client.bytes.size());
}

TEST(IwarpSplits, AStreamThatIsCutAtAnyByteGivesTheSameResult) {
  for (const wire::MpaSettings settings :
       {wire::MpaSettings{}, {.markers = true}, {.crc = false, .rtr = Rtr::kRead}}) {
    const size_t length = exchange(settings, [](Pipe& pipe) { pipe.capacity = 1; });
    ASSERT_GT(length, 1400U);
    for (size_t at = 0; at <= length && !HasFailure(); ++at) {
      SCOPED_TRACE(at);
      exchange(settings, [at](Pipe& pipe) { pipe.arrived = at; });
      exchange(settings, [at](Pipe& pipe) {
        pipe.arrived = 0;
        pipe.capacity = std::max<size_t>(at, 1);
      });
    }
  }
}

// One side's requests, with what they must do to the peer's memory when taken in order.
class Model {
 public:
  Model(Random& random, Qp& qp, Qp& peer)
      : random_(random),
        qp_(qp),
        peer_(peer),
        remote_(peer.random_buffer(kRemoteSize)),
        image_(remote_.bytes) {}

  void post() {
    const size_t size = random_.below(random_.chance(0.1) ? kRemoteSize : 2000);
    const size_t offset = random_.below(kRemoteSize - size);
    switch (random_.below(5)) {
      case 0: return send(size);
      case 1: return write(IBV_WR_RDMA_WRITE, offset, size);
      case 2: return write(IBV_WR_RDMA_WRITE_WITH_IMM, offset, size);
      case 3: return read(offset, size);
      default: return add(random_.below(kRemoteSize / 8) * 8UL);
    }
  }

  void check(Cq& peer_receives) {
    EXPECT_EQ(qp_.completions(), all_succeeded(posted_));
    std::vector<uint32_t> lengths;
    for (const ibv_wc& wc : peer_receives.poll()) lengths.push_back(wc.byte_len);
    EXPECT_EQ(lengths, lengths_);
    EXPECT_TRUE(remote_.bytes == image_);
    for (const auto& [buffer, bytes] : expected_) EXPECT_TRUE(buffer->bytes == bytes);
  }

 private:
  static constexpr size_t kRemoteSize = 200'000;

  void send(size_t size) {
    const Buffer& message = qp_.random_buffer(size);
    expected_.emplace_back(&peer_.zeroed_buffer(size), message.bytes);
    peer_.post_receive(0, *expected_.back().first);
    lengths_.push_back(size);
    qp_.post_send(posted_++, message);
  }

  // Without the fence it could overtake a READ or an atomic.
  void write(ibv_wr_opcode opcode, size_t offset, size_t size) {
    const Buffer& message = qp_.random_buffer(size);
    std::ranges::copy(message.bytes, &image_[offset]);
    if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
      peer_.post_receive(0, {});
      lengths_.push_back(size);
    }
    qp_.post({posted_++,
              opcode,
              {message},
              remote_.slice(offset, size),
              IBV_SEND_SIGNALED | IBV_SEND_FENCE});
  }

  const Buffer& expect_from_image(size_t offset, size_t size) {
    const Buffer& sink = qp_.zeroed_buffer(size, IBV_ACCESS_LOCAL_WRITE);
    expected_.emplace_back(&sink, Data(&image_[offset], &image_[offset] + size));
    return sink;
  }

  void read(size_t offset, size_t size) {
    qp_.post_read(posted_++, expect_from_image(offset, size), remote_.slice(offset, size));
  }

  void add(size_t offset) {
    const uint64_t addend = random_.next();
    qp_.post_fetch_add(posted_++, expect_from_image(offset, 8), remote_.slice(offset, 8), addend);
    store(&image_[offset], load<uint64_t>(&image_[offset]) + addend);
  }

  Random& random_;
  Qp& qp_;
  Qp& peer_;
  const Buffer& remote_;
  Data image_;
  uint64_t posted_ = 0;
  std::vector<uint32_t> lengths_;
  std::vector<std::pair<const Buffer*, Data>> expected_;
};

Options random_options(Random& random) {
  const auto settings = [&] {
    return wire::MpaSettings{2, random.chance(0.5), random.chance(0.5), Rtr(random.below(4))};
  };
  return {settings(), settings(), static_cast<uint16_t>(random.below(6)),
          size_t{100} << random.below(10) | random.below(100)};
}

void mix(uint64_t seed) {
  Testbed bed(seed);
  Random& random = bed.random();
  const std::array hosts{&bed.client_host(), &bed.server_host()};
  std::deque<Model> models;
  std::vector<Cq*> receives;
  std::vector<Pipe*> pipes;
  for (int connection = 0; connection < 3; ++connection) {
    Cq& at_client = hosts[0]->create_cq(256);
    Cq& at_server = hosts[1]->create_cq(256);
    const Pair pair =
        bed.connect(hosts[0]->create_qp({.receive_cq = &at_client.queue}),
                    hosts[1]->create_qp({.receive_cq = &at_server.queue}), random_options(random));
    models.emplace_back(random, pair.client, pair.server).post();
    models.emplace_back(random, pair.server, pair.client);
    receives.insert(receives.end(), {&at_server, &at_client});
    pipes.insert(pipes.end(), {&pair.to_server, &pair.to_client});
  }
  for (int step = 0; step < 300; ++step) {
    models[random.below(models.size())].post();
    Pipe& pipe = *pipes[random.below(pipes.size())];
    pipe.capacity = 1 + random.below(16 << random.below(16));
    pipe.longest_read = 1 + random.below(16 << random.below(16));
    while (random.chance(0.7)) hosts[random.below(2)]->engine().progress(bed.now());
  }
  for (Pipe* pipe : pipes) pipe->capacity = pipe->longest_read = 70'001;
  bed.run();
  for (size_t i = 0; i < models.size(); ++i) models[i].check(*receives[i]);
}

TEST(IwarpRandomMix, EveryRequestDoesWhatTheModelSays) {
  for (uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    mix(seed);
  }
}

// Both ends of each connection are on one engine, over the loopback. As in the daemon, a duplicate
// of each socket stays open. The parameter is the number of connections.
class IwarpOverTcp : public ::testing::TestWithParam<int> {
 protected:
  IwarpOverTcp() {
    const Fd listener(check(sys::socket(AF_INET, SOCK_STREAM), "create a socket"));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    check(::bind(listener.get(), generic, size), "bind");
    check(::listen(listener.get(), 1), "listen");
    check(::getsockname(listener.get(), generic, &size), "find the port");
    for (int i = 0; i < GetParam(); ++i) {
      Fd socket(check(sys::socket(AF_INET, SOCK_STREAM), "create a socket"));
      check(sys::connect(socket.get(), generic, size), "connect");
      client = &adopt(std::move(socket), true);
      server = &adopt(Fd(check(::accept(listener.get(), nullptr, nullptr), "accept")), false);
    }
  }

  Qp& adopt(Fd socket, bool is_initiator) {
    duplicates.push_back(duplicate(socket.get()));
    Qp& qp = host.create_qp();
    host.engine().connect_qp(qp.real().number().value(), streams.adopt(std::move(socket)),
                             {.is_initiator = is_initiator, .rtr = Rtr::kWrite}, bed.now());
    return qp;
  }

  bool is_fd_ready(Duration timeout) {
    std::array waits{pollfd{streams.fd(), POLLIN}};
    return sys::poll_until(waits, Clock::now() + timeout) > 0;
  }

  // It sleeps whenever a progress thread would, so a lost wake-up fails it.
  bool run_until(const std::function<bool()>& is_done) {
    for (;;) {
      const Engine::Activity activity = host.engine().progress(bed.now());
      if (is_done()) return true;
      if (!activity.has_more && !is_fd_ready(60s)) return false;
    }
  }

  Testbed bed;
  TcpStreams streams;
  Host host{bed, 3, {}, &streams};
  std::vector<Fd> duplicates;
  Qp* client = nullptr;
  Qp* server = nullptr;
};

TEST_P(IwarpOverTcp, MoreThanTheSocketsHoldArrivesBeforeAGracefulClose) {
  constexpr size_t kSize = 16 << 20;
  const Buffer& message = client->random_buffer(kSize);
  const Buffer& written = server->zeroed_buffer(kSize);
  const Buffer& read = client->zeroed_buffer(kSize);
  client->post_write(0, message, written);
  client->post_read(1, read, written);
  while (host.engine().transmit(bed.now()).has_more) {
  }
  client->move_to(IBV_QPS_SQD);
  ASSERT_TRUE(run_until([&] { return host.ends.size() == 2; }));
  EXPECT_EQ(host.ends, std::vector(2, StreamEnd::kClosed));
  EXPECT_EQ(client->completions(), all_succeeded(2));
  EXPECT_TRUE(read.bytes == message.bytes);
  EXPECT_FALSE(is_fd_ready(0s));
}

TEST_P(IwarpOverTcp, AnAbortReachesThePeerDespiteTheDuplicate) {
  client->move_to(IBV_QPS_ERR);
  ASSERT_TRUE(run_until([&] { return host.ends.size() == 2; }));
  EXPECT_EQ(host.ends, std::vector(2, StreamEnd::kAborted));
}

TEST_P(IwarpOverTcp, AStreamThatWaitsForAReceiveWakesNobody) {
  client->post({0});
  ASSERT_TRUE(run_until([&] { return host.engine().next_deadline() != kNever; }));
  client->post({1});
  client->move_to(IBV_QPS_SQD);
  ASSERT_TRUE(run_until([&] { return !is_fd_ready(0s); }));

  server->post_receive(0, {});
  server->post_receive(1, {});
  bed.run_for(1ms);
  ASSERT_TRUE(run_until([&] { return host.ends.size() == 2; }));
  EXPECT_EQ(server->completions(), all_succeeded(2));
}

INSTANTIATE_TEST_SUITE_P(Connections, IwarpOverTcp, ::testing::Values(1, 5));

}  // namespace
}  // namespace softrnic::iwarp::testing
