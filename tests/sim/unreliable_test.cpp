// Unreliable connections, datagrams and multicast.

#include <gmock/gmock.h>

#include "dataplane/wire/cm_messages.h"
#include "dataplane/wire/network_headers.h"
#include "tests/sim/testbed.h"

namespace softrnic::sim {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr size_t kGrhSize = 40;
constexpr wire::Gid kGroup = wire::Gid::from_ipv4({239, 1, 2, 3});

Qp& create_ud_qp(Host& host, bool blocks_own_multicast = false) {
  Qp& qp = host.create_qp({.type = IBV_QPT_UD, .blocks_own_multicast = blocks_own_multicast});
  qp.connect(qp);
  return qp;
}

Qp& create_member(Host& host, const wire::Gid& group, bool blocks_own_multicast = false) {
  Qp& qp = create_ud_qp(host, blocks_own_multicast);
  host.port().join(group);
  host.engine().attach_multicast(qp.real(), group);
  qp.post_receive(0, qp.zeroed_buffer(100));
  return qp;
}

TEST(Uc, SendsAndWritesWithoutAnyAnswer) {
  Testbed net({.room = 3});
  auto [client, server] = net.connect_uc({.first_psn = Psn(0xff'fffd)});
  const Buffer& message = client.random_buffer(5001);
  const Buffer& received = server.zeroed_buffer(5001);
  const Buffer& written = server.zeroed_buffer(5001);
  server.post_receive(0, received);
  server.post_receive(1, {});
  client.post_send(0, message);
  client.post({1, IBV_WR_RDMA_WRITE_WITH_IMM, {message}, written});
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(client.completions(), all_succeeded(2));
  EXPECT_EQ(server.completions(), all_succeeded(2));
  EXPECT_EQ(received.bytes, message.bytes);
  EXPECT_EQ(written.bytes, message.bytes);
  EXPECT_TRUE(server.sent().empty());
  EXPECT_EQ(client.sent().at(0).bth.opcode.code(), 0x20);
}

TEST(Uc, ALostPacketCostsItsMessageButNotTheReceiveBuffer) {
  for (uint32_t lost = 0; lost < 3; ++lost) {
    Testbed net;
    auto [client, server] = net.connect_uc({.first_psn = Psn(0)});
    const Buffer& second = client.random_buffer(2500);
    const Buffer& target = server.zeroed_buffer(3000);
    net.drop(1, [lost](const Packet& packet) { return packet.psn() == Psn(lost); });
    server.post_receive(0, target);
    server.post_receive(1, target);
    client.post_send(0, client.random_buffer(3000));
    client.post_send(1, second);
    ASSERT_TRUE(net.run_until_idle());

    const auto received = server.poll();
    ASSERT_EQ(received.size(), 1U);
    EXPECT_EQ(received[0].wr_id, 0U);
    EXPECT_EQ(received[0].byte_len, 2500U);
    EXPECT_EQ(target.copy(0, 2500), second.bytes);
  }
}

TEST(Uc, NeverCompletesAMessageMadeOfTwo) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Testbed net({.seed = seed, .loss = 0.1, .duplication = 0.1, .reordering = 0.1, .room = 2});
    auto [client, server] = net.connect_uc({.mtu = IBV_MTU_256});
    const Buffer& messages = client.random_buffer(100 * 700);
    const Buffer& targets = server.zeroed_buffer(100 * 700);
    for (uint32_t id = 0; id < 100; ++id) {
      server.post_receive(id, targets.slice(id * 700, 700));
      client.post({id, IBV_WR_SEND_WITH_IMM, {messages.slice(id * 700, 700)}, {}, 0, id});
    }
    ASSERT_TRUE(net.run_until_idle());

    const auto received = server.poll();
    ASSERT_GT(received.size(), 10U);
    for (const ibv_wc& wc : received) {
      ASSERT_EQ(targets.copy(wc.wr_id * 700, 700), messages.copy(wc.imm_data * 700, 700))
          << "seed " << seed;
    }
  }
}

TEST(Uc, DropsWhatItCannotTakeAndCarriesOn) {
  Testbed net;
  auto [client, server] = net.connect_uc();
  const Buffer& message = client.random_buffer(3000);
  const Buffer& target = server.zeroed_buffer(2000);
  client.post_send(0, message.slice(0, 8));
  ASSERT_TRUE(net.run_until_idle());
  EXPECT_EQ(server.count(Counter::kDroppedNoReceive), 1U);

  server.post_receive(0, target);
  client.post_write(1, message, {.lkey = 0xbad});
  client.post_send(2, message);
  client.post_send(3, message.slice(1000, 2000));
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(client.completions(), all_succeeded(4));
  EXPECT_EQ(server.completions(), all_succeeded(1));
  EXPECT_EQ(target.bytes, message.copy(1000, 2000));
  EXPECT_THAT(server.events, IsEmpty());
}

TEST(Ud, Ipv4HeaderFillsTheEndOfTheGrhArea) {
  Testbed net;
  Qp& client = create_ud_qp(net.add_host("192.0.2.7"));
  Qp& server = create_ud_qp(net.add_host("192.0.2.8"));
  const Buffer& message = client.random_buffer(33);
  const Buffer& target = server.zeroed_buffer(kGrhSize + 33);
  server.post_receive(0, target);
  client.post_datagram({0, IBV_WR_SEND_WITH_IMM, {message}, {}, IBV_SEND_SIGNALED, 99},
                       server.host().port().address(), server.real().number());
  ASSERT_TRUE(net.run_until_idle());

  const ibv_wc wc = server.poll().at(0);
  EXPECT_EQ(client.completions(), all_succeeded(1));
  EXPECT_EQ(wc.byte_len, kGrhSize + 33);
  EXPECT_EQ(wc.wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
  EXPECT_EQ(wc.imm_data, 99U);
  EXPECT_EQ(wc.src_qp, client.real().number().value());
  EXPECT_EQ(target.copy(kGrhSize, 33), message.bytes);
  const auto ip = load<wire::Ipv4Header>(&target.bytes[20]);
  EXPECT_EQ(ip.source, (wire::Ipv4Address{192, 0, 2, 7}));
  EXPECT_EQ(ip.destination, (wire::Ipv4Address{192, 0, 2, 8}));
  EXPECT_EQ(ip.total_length.value(), 20 + 8 + 12 + 8 + 4 + 36 + 4);
  EXPECT_EQ(internet_checksum(ip).value(), 0);  // ibv_create_ah_from_wc goes by this.
}

TEST(Ud, Ipv6HeaderFillsTheWholeGrhArea) {
  Testbed net;
  Qp& client = create_ud_qp(net.add_host("2001:db8::1"));
  Qp& server = create_ud_qp(net.add_host("2001:db8::2"));
  const Buffer& target = server.zeroed_buffer(kGrhSize);
  server.post_receive(0, target);
  client.post_datagram(0, {}, server);
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(server.poll().at(0).byte_len, kGrhSize);
  const auto ip = load<wire::Ipv6Header>(target.bytes.data());
  EXPECT_EQ(ip.version_class_flow.value() >> 28, 6U);
  EXPECT_EQ(ip.source, client.host().port().address());
  EXPECT_EQ(ip.destination, server.host().port().address());
}

TEST(Ud, AWrongQkeyIsDroppedAndAControlledOneStandsForTheQpsOwn) {
  Testbed net;
  Qp& client = create_ud_qp(net.add_host());
  Qp& server = create_ud_qp(net.add_host());
  for (uint64_t id = 0; id < 2; ++id) server.post_receive(id, server.zeroed_buffer(kGrhSize));
  client.post_datagram(0, {}, server, kQkey + 1);
  client.post_datagram(1, {}, server, 0x8000'0000);
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(client.completions(), all_succeeded(2));
  EXPECT_EQ(server.completions(), all_succeeded(1));
  EXPECT_EQ(server.count(Counter::kDroppedWrongKey), 1U);
}

// Otherwise anyone who knows the Q_Key could end a QP that serves many.
TEST(Ud, ADatagramThatFindsNoBufferOrAShortOneIsDropped) {
  Testbed net;
  Qp& client = create_ud_qp(net.add_host());
  Qp& server = create_ud_qp(net.add_host());
  const Buffer& message = client.random_buffer(9);
  client.post_datagram(0, message, server);
  ASSERT_TRUE(net.run_until_idle());
  server.post_receive(0, server.zeroed_buffer(kGrhSize + 8));
  client.post_datagram(1, message, server);
  client.post_datagram(2, message.slice(0, 8), server);
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(server.completions(), all_succeeded(1));
  EXPECT_EQ(server.count(Counter::kDroppedNoReceive), 2U);
  EXPECT_EQ(server.state(), IBV_QPS_RTS);
}

TEST(Ud, ADatagramAboveTheMtuIsALengthError) {
  Testbed net;
  Qp& qp = create_ud_qp(net.add_host());
  const Buffer& message = qp.random_buffer(4097);
  qp.post_datagram(0, message.slice(0, 4096), qp);
  qp.post_datagram(1, message, qp);
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_THAT(qp.completions(), ElementsAre(succeeded(0), failed(1, IBV_WC_LOC_LEN_ERR)));
  EXPECT_EQ(qp.state(), IBV_QPS_SQE);
}

TEST(Ud, OneQpReachesLocalAndRemotePeersThroughLittleRoom) {
  Testbed net({.room = 1});
  Qp& client = create_ud_qp(net.add_host("192.0.2.1"));
  const std::array servers{&create_ud_qp(net.add_host("192.0.2.1")), &create_ud_qp(client.host()),
                           &create_ud_qp(net.add_host("192.0.2.9"))};
  for (uint64_t id = 0; id < 60; ++id) {
    Qp& server = *servers.at(id % 3);
    server.post_receive(id / 3, server.zeroed_buffer(kGrhSize));
    client.post_datagram(id, {}, server);
  }
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(client.completions(), all_succeeded(60));
  for (Qp* server : servers) EXPECT_EQ(server->completions(), all_succeeded(20));
}

TEST(Multicast, ReachesEachAttachedQpOnce) {
  for (const bool is_ipv4 : {true, false}) {
    const wire::Gid group = is_ipv4 ? kGroup : wire::Gid{{0xff, 0x0e, 1}};
    Testbed net;
    Host& near = net.add_host(is_ipv4 ? "192.0.2.1" : "2001:db8::1");
    Host& far = net.add_host(is_ipv4 ? "192.0.2.2" : "2001:db8::2");
    Qp& sender = create_member(near, group);
    Qp& twice = create_member(far, group);
    Qp& once = create_member(far, group);
    Qp& gone = create_member(far, group);
    twice.post_receive(1, twice.zeroed_buffer(100));
    EXPECT_EQ(far.engine().attach_multicast(twice.real(), group), 3U);
    EXPECT_EQ(far.engine().detach_multicast(gone.real(), group), 2U);
    sender.post_datagram({.flags = 0}, group, wire::kMulticastQp);
    ASSERT_TRUE(net.run_until_idle());

    for (Qp* qp : {&sender, &twice, &once}) EXPECT_EQ(qp->completions(), all_succeeded(1));
    EXPECT_THAT(gone.completions(), IsEmpty());
    EXPECT_EQ(error_of([&] { far.engine().detach_multicast(gone.real(), group); }), EINVAL);
  }
}

TEST(Multicast, ASenderCanAskNotToHearItself) {
  Testbed net;
  Qp& sender = create_member(net.add_host(), kGroup, true);
  Qp& neighbour = create_member(sender.host(), kGroup, true);
  sender.post_datagram({.flags = 0}, kGroup, wire::kMulticastQp);
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_THAT(sender.completions(), IsEmpty());
  EXPECT_EQ(neighbour.completions(), all_succeeded(1));
}

TEST(Multicast, IsOnlyForUdQpsAndGroupAddresses) {
  Testbed net;
  Host& host = net.add_host();
  const auto attach = [&](Qp& qp, const wire::Gid& group) {
    return error_of([&] { host.engine().attach_multicast(qp.real(), group); });
  };
  EXPECT_EQ(attach(host.create_qp(), kGroup), EINVAL);
  EXPECT_EQ(attach(create_ud_qp(host), host.port().address()), EINVAL);
}

TEST(Multicast, AQpThatIsDestroyedLeavesItsGroups) {
  Testbed net;
  Host& host = net.add_host();
  create_member(host, kGroup).destroy();
  Qp& member = create_member(host, kGroup);
  member.post_datagram({.flags = 0}, kGroup, wire::kMulticastQp);
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(member.completions(), all_succeeded(1));
  EXPECT_EQ(host.engine().detach_multicast(member.real(), kGroup), 0U);
}

// Stands where a connection manager would: in the daemon's slot, beside a host's engine.
class Manager final : public Node, link::PacketSink {
 public:
  Manager(Network& network, const wire::Gid& address) : port(network, *this, {address}) {}

  bool run(Instant /*now*/) override { return port.receive(*this) > 0; }
  Instant deadline() const override { return kNever; }
  void deliver(const wire::Path& /*arrival*/, ConstBytes packet) noexcept override {
    if (const auto mad = parse_mad(*wire::parse_packet(packet))) last_id = mad->transaction_id;
  }

  Port port;
  uint64_t last_id = 0;
};

TEST(ManagementDatagram, GoesToTheDaemonsSlotAndNotToTheEngine) {
  Testbed net;
  Host& host = net.add_host();
  Manager manager(net, host.port().address());
  const wire::MadPacket packet = wire::make_mad_packet({42, wire::Rtu{}}, Psn(0));
  net.inject(host.route_to(host.port().address()).path, Data(packet.begin(), packet.end()));
  ASSERT_TRUE(net.run_until_idle());

  EXPECT_EQ(manager.last_id, 42U);
  EXPECT_EQ(host.counters()[Counter::kDroppedNoQp], 0U);
}

}  // namespace
}  // namespace softrnic::sim
