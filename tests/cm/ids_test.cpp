// Ids on one site: ports, resolution, channels, and the commands of /dev/infiniband/rdma_cm.

#include <gmock/gmock.h>

#include "cm/ucma/abi.h"
#include "cm/ucma/commands.h"
#include "dataplane/wire/socket_address.h"
#include "tests/cm/site.h"

namespace softrnic::sim {
namespace {

using enum EventType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class Ids : public testing::Test, public Network {
 protected:
  struct Options {
    bool reuses_address = false;
    bool own_family_only = false;
    PortSpace space = PortSpace::kTcp;
  };

  End& create(const Options& options) {
    End& end = site.create(options.space);
    end.id().reuses_address = options.reuses_address;
    end.id().own_family_only = options.own_family_only;
    return end;
  }
  int bind(const cm::Address& local, const Options& options) {
    return error_of([&] { create(options).bind(local); });
  }
  int bind(const std::string& host, uint16_t port = kPort) { return bind(address(host, port), {}); }
  End& listen_on(const cm::Address& local, const Options& options) {
    End& end = create(options);
    end.bind(local);
    end.listen();
    return end;
  }

  Site site{*this, "192.0.2.1"};
};

TEST_F(Ids, TwoAddressesConflictOnAPortIfTheyOverlap) {
  const std::vector<std::tuple<std::string, std::string, int>> cases{
      {"192.0.2.1", "192.0.2.1", EADDRINUSE},
      {"192.0.2.1", "127.0.0.1", 0},
      {"192.0.2.1", "0.0.0.0", EADDRINUSE},
      {"0.0.0.0", "0.0.0.0", EADDRINUSE},
      {"0.0.0.0", "::1", 0},
      {"0.0.0.0", "::", EADDRINUSE},
      {"::", "127.0.0.1", EADDRINUSE},
      {"::", "::1", EADDRINUSE}};
  uint16_t port = kPort;
  for (const auto& [one, other, error] : cases) {
    ASSERT_EQ(bind(one, ++port), 0);
    EXPECT_EQ(bind(other, port), error) << one << " and then " << other;
    ASSERT_EQ(bind(other, ++port), 0);
    EXPECT_EQ(bind(one, port), error) << other << " and then " << one;
  }
}

TEST_F(Ids, AfonlyAndOtherPortSpacesShareAPortNumber) {
  ASSERT_EQ(bind("0.0.0.0"), 0);
  EXPECT_EQ(bind(address("::", kPort), {.own_family_only = true}), 0);
  EXPECT_EQ(bind(address("::", kPort), {.space = PortSpace::kUdp}), 0);
  EXPECT_EQ(bind(address("::", kPort), {.space = PortSpace::kIb}), 0);
}

TEST_F(Ids, TheMappedWildcardCoversOnlyIpv4) {
  ASSERT_EQ(bind({AF_INET6, ip("0.0.0.0"), kPort}, {}), 0);
  EXPECT_EQ(bind("::1"), 0);
  EXPECT_EQ(bind("127.0.0.1"), EADDRINUSE);
}

TEST_F(Ids, ReuseaddrSharesAPortUntilSomeoneWantsToListen) {
  End& first = create({.reuses_address = true});
  End& second = create({.reuses_address = true});
  first.bind(site.at(kPort));
  second.bind(site.at(kPort));
  EXPECT_EQ(bind("192.0.2.1"), EADDRINUSE);
  EXPECT_EQ(error_of([&] { first.listen(); }), EADDRINUSE);
  second.destroy();
  first.listen();
  EXPECT_EQ(bind(site.at(kPort), {.reuses_address = true}), EADDRINUSE);
  first.destroy();
  EXPECT_EQ(bind("192.0.2.1"), 0);
}

TEST_F(Ids, ABindThatFailsLeavesTheIdAsItWas) {
  ASSERT_EQ(bind("0.0.0.0"), 0);
  End& end = site.create();
  EXPECT_EQ(error_of([&] { end.bind(address("192.0.2.99")); }), EADDRNOTAVAIL);
  EXPECT_EQ(error_of([&] { end.bind(address("fe80::1")); }), EINVAL);
  EXPECT_EQ(error_of([&] { end.bind(site.at(kPort)); }), EADDRINUSE);
  EXPECT_EQ(end.id().local.family, AF_UNSPEC);
  end.bind(site.at(0));
  EXPECT_EQ(error_of([&] { end.bind(site.at(0)); }), EINVAL);
}

TEST_F(Ids, EphemeralPortsAreDistinctUntilTheyRunOut) {
  std::set<uint16_t> ports;
  for (int port = 32'768; port < 60'900; ++port) ASSERT_EQ(bind(site.at(port), {}), 0);
  while (bind(site.at(0), {}) == 0) {
    ASSERT_TRUE(ports.insert(site.ends().back().id().local.port).second);
  }
  EXPECT_THAT(ports, SizeIs(100));
  EXPECT_EQ(*ports.begin(), 60'900);
  EXPECT_EQ(bind(site.at(0), {}), EADDRNOTAVAIL);
}

TEST_F(Ids, EachCallGoesToTheListenerThatCoversItsAddress) {
  End& ipv4 = listen_on(address("0.0.0.0", kPort), {});
  End& ipv6 = listen_on(address("::", kPort), {.own_family_only = true});
  End& exact = listen_on(address("127.0.0.2", kPort + 1), {});
  for (const char* host : {"127.0.0.5", "::1", "192.0.2.1"}) site.call(address(host, kPort));
  site.call(address("127.0.0.2", kPort + 1));
  End& beside = site.call(address("127.0.0.3", kPort + 1));
  run_for(1ms);
  ASSERT_THAT(ipv4.requests(), SizeIs(2));
  EXPECT_EQ(ipv4.requests()[0]->id().local.ip, ip("127.0.0.5"));
  EXPECT_EQ(ipv4.requests()[1]->id().local.ip, ip("192.0.2.1"));
  EXPECT_THAT(ipv6.requests(), SizeIs(1));
  EXPECT_THAT(exact.requests(), SizeIs(1));
  EXPECT_THAT(beside.news(), ElementsAre(kRejected));
  EXPECT_THAT(history(), IsEmpty());
}

TEST_F(Ids, AListenerDoesNotHearADeviceThatItsRunLacks) {
  const cm::ChannelId elsewhere = site.manager().open_channel({kDevice + 1}, [](bool) {});
  cm::Id& deaf = site.manager().create_id(elsewhere, 1, PortSpace::kTcp, IBV_QPT_RC);
  site.manager().listen(deaf, 0);
  End& caller = site.call(site.at(deaf.local.port));
  run_for(1ms);
  EXPECT_THAT(caller.news(), ElementsAre(kRejected));
}

TEST_F(Ids, AnAddressWithNoRouteFailsAndMayBeTriedAgain) {
  site.has_routes = false;
  End& end = site.create();
  end.resolve(address("192.0.2.2", kPort));
  ASSERT_THAT(end.news(), ElementsAre(kAddressError));
  EXPECT_EQ(end.last().status, -ENETUNREACH);
  site.has_routes = true;
  end.resolve(address("192.0.2.2", kPort));
  EXPECT_THAT(end.news(), ElementsAre(kAddressResolved));
  EXPECT_EQ(end.id().local.ip, site.at(0).ip);
}

TEST_F(Ids, ASilentNeighbourFailsAtTheCallersTimeout) {
  site.has_neighbours = false;
  End& hasty = site.create();
  End& patient = site.create();
  End& gone = site.create();
  hasty.resolve(address("192.0.2.2"), 2500ms);
  run_for(2499ms);
  EXPECT_THAT(hasty.news(), IsEmpty());
  run_for(1ms);
  ASSERT_THAT(hasty.news(), ElementsAre(kAddressError));
  EXPECT_EQ(hasty.last().status, -ETIMEDOUT);
  EXPECT_THAT(hasty.last().explanation, HasSubstr("192.0.2.2"));
  EXPECT_EQ(site.solicitations, 3);

  for (const End* end : {&patient, &gone}) end->resolve(address("192.0.2.2"), 10s);
  run_for(5s);
  gone.destroy();
  site.has_neighbours = true;
  run_for(50ms);
  EXPECT_THAT(patient.news(), ElementsAre(kAddressResolved));
}

TEST_F(Ids, AnIdIsToldOnceThatItsAddressHasGone) {
  End& bound = listen_on(site.at(kPort), {});
  End& wildcard = site.listen(kPort + 1);
  site.has_address = false;
  site.manager().on_addresses_changed();
  site.manager().on_addresses_changed();
  EXPECT_THAT(bound.news(), ElementsAre(kAddressChange));
  EXPECT_THAT(wildcard.news(), IsEmpty());
}

TEST_F(Ids, RemovingADeviceEndsItsIdsAndTellsTheirPeers) {
  TwoSites sites;
  const Ends ends = sites.establish();
  sites.client.manager().on_device_removed(kDevice, sites.now());
  sites.settle();
  EXPECT_THAT(ends.active.news(), ElementsAre(kDeviceRemoval));
  EXPECT_THAT(ends.passive.news(), ElementsAre(kDisconnected));
  EXPECT_EQ(error_of([&] { ends.active.disconnect(); }), ENODEV);
  ends.active.destroy();
  ASSERT_TRUE(sites.run_until_idle());
  EXPECT_TRUE(sites.client.is_empty());
}

TEST_F(Ids, MigrationMovesUnreadEventsAndRequestsInOrder) {
  bool is_readable = false;
  cm::Manager& manager = site.manager();
  const cm::ChannelId other = manager.open_channel({kDevice}, [&](bool is) { is_readable = is; });
  End& listener = site.listen();
  End& first = site.route_to(site.at(kPort));
  End& second = site.route_to(site.at(kPort));
  first.connect();
  second.connect();
  run_for(1ms);
  EXPECT_EQ(manager.migrate(listener.id(), other), 0);
  EXPECT_FALSE(manager.take_event(site.channel()));
  for (const End* caller : {&first, &second}) {
    EXPECT_TRUE(is_readable);
    const auto request = manager.take_event(other).value_or(cm::Manager::Delivery{});
    EXPECT_EQ(manager.find(other, request.id).remote.port, caller->id().local.port);
  }
  EXPECT_FALSE(is_readable);
  EXPECT_EQ(error_of([&] { listener.id(); }), EINVAL);
}

// What librdmacm writes. The parameter chooses the dialect that knows AF_IB, or the older one.
class Dialect : public Ids, public testing::WithParamInterface<bool> {
 protected:
  static constexpr uint64_t kUid = 0x1234'5678'9abc;

  template <typename Response = char, typename Command>
  Response run(uint32_t code, const Command& command) {
    const auto reply =
        cm::ucma::execute(site.manager(), site.channel(), code, bytes_of(command), now());
    run_for(1ms);
    return load_prefix<Response>(reply.bytes);
  }
  template <typename Command>
  int refusal(uint32_t code, const Command& command) {
    return error_of([&] { run(code, command); });
  }
  template <typename Field>
  static Field field(const std::string& host, uint16_t port = 0) {
    return load_prefix<Field>(bytes_of(wire::SocketAddress::make(ip(host), port)));
  }

  uint32_t create_id(uint16_t space) {
    const rdma_ucm_create_id command{.uid = kUid, .ps = space};
    return run<rdma_ucm_create_id_resp>(RDMA_USER_CM_CMD_CREATE_ID, command).id;
  }
  rdma_ucm_event_resp take(EventType expected) {
    const auto event = run<rdma_ucm_event_resp>(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{});
    EXPECT_EQ(EventType{event.event}, expected);
    return event;
  }
  uint32_t destroy(uint32_t code, uint32_t id) {
    return run<rdma_ucm_destroy_id_resp>(code, rdma_ucm_destroy_id{.id = id}).events_reported;
  }

  void bind_to(uint32_t id, const std::string& host) {
    if (GetParam()) {
      run(RDMA_USER_CM_CMD_BIND, rdma_ucm_bind{.id = id, .addr = field<Storage>(host)});
    } else {
      run(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = field<sockaddr_in6>(host), .id = id});
    }
  }
  void resolve(uint32_t id, const std::string& host, uint16_t port) {
    if (GetParam()) {
      run(RDMA_USER_CM_CMD_RESOLVE_ADDR,
          rdma_ucm_resolve_addr{.id = id, .dst_addr = field<Storage>(host, port)});
    } else {
      run(RDMA_USER_CM_CMD_RESOLVE_IP,
          rdma_ucm_resolve_ip{.dst_addr = field<sockaddr_in6>(host, port), .id = id});
    }
  }
  uint32_t join(uint32_t id, uint64_t uid, const std::string& group) {
    using Joined = rdma_ucm_create_id_resp;
    const rdma_ucm_join_mcast newer{.uid = uid, .id = id, .addr = field<Storage>(group)};
    const rdma_ucm_join_ip_mcast older{.uid = uid, .addr = field<sockaddr_in6>(group), .id = id};
    return GetParam() ? run<Joined>(RDMA_USER_CM_CMD_JOIN_MCAST, newer).id
                      : run<Joined>(RDMA_USER_CM_CMD_JOIN_IP_MCAST, older).id;
  }

  struct Route {
    uint64_t guid = 0;
    cm::Address local;
    cm::Address remote;
    uint32_t paths = 0;
    unsigned mtu = 0;
    wire::Gid remote_gid;
  };
  Route query(uint32_t id) {
    using cm::ucma::read_address;
    if (!GetParam()) {
      const auto all =
          run<rdma_ucm_query_route_resp>(RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query{.id = id});
      return {all.node_guid,
              read_address(bytes_of(all.src_addr)),
              read_address(bytes_of(all.dst_addr)),
              all.num_paths,
              all.ib_route[0].mtu,
              wire::Gid::from_raw(all.ib_route[0].dgid)};
    }
    const auto ask = [&]<typename Response>(Response, uint32_t option) {
      return run<Response>(RDMA_USER_CM_CMD_QUERY, rdma_ucm_query{.id = id, .option = option});
    };
    const auto addresses = ask(rdma_ucm_query_addr_resp{}, RDMA_USER_CM_QUERY_ADDR);
    const auto gids = ask(rdma_ucm_query_addr_resp{}, RDMA_USER_CM_QUERY_GID);
    const auto path = ask(cm::ucma::PathReply{}, RDMA_USER_CM_QUERY_PATH);
    return {addresses.node_guid,
            read_address(bytes_of(addresses.src_addr)),
            read_address(bytes_of(addresses.dst_addr)),
            path.count,
            path.path.path.mtu & 0x3fU,
            read_address(bytes_of(gids.dst_addr)).ip};
  }

 private:
  using Storage = decltype(rdma_ucm_bind::addr);
};

TEST_P(Dialect, ConnectsOverIpv4AndIpv6) {
  for (const std::string host : {"192.0.2.1", "::1"}) {
    const uint32_t listener = create_id(RDMA_PS_TCP);
    bind_to(listener, "::");
    run(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{.id = listener});
    const Route wildcard = query(listener);
    EXPECT_EQ(wildcard.guid, 0);

    const uint32_t caller = create_id(RDMA_PS_TCP);
    resolve(caller, host, wildcard.local.port);
    EXPECT_EQ(take(kAddressResolved).uid, kUid);
    EXPECT_NE(query(caller).guid, 0);
    EXPECT_EQ(query(caller).paths, 0);
    EXPECT_EQ(query(caller).remote_gid, ip(host));
    run(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{.id = caller});
    take(kRouteResolved);
    EXPECT_EQ(query(caller).paths, 1);
    EXPECT_EQ(query(caller).mtu, IBV_MTU_4096);

    run(RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{{.qp_num = 5, .valid = 1}, caller});
    const rdma_ucm_event_resp request = take(kConnectRequest);
    EXPECT_EQ(request.param.conn.qp_num, 5);
    EXPECT_EQ(query(request.id).local.ip, ip(host));
    EXPECT_EQ(query(request.id).remote.port, query(caller).local.port);
    run(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{kUid + 1, {.qp_num = 6, .valid = 1}, request.id});
    EXPECT_EQ(take(kConnectResponse).param.conn.qp_num, 6);
    run(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{.id = caller});
    EXPECT_EQ(take(kEstablished).uid, kUid + 1);

    EXPECT_EQ(destroy(RDMA_USER_CM_CMD_DESTROY_ID, caller), 3);
    EXPECT_EQ(destroy(RDMA_USER_CM_CMD_DESTROY_ID, request.id), 1);  // Not its DISCONNECTED.
    EXPECT_EQ(destroy(RDMA_USER_CM_CMD_DESTROY_ID, listener), 1);
    EXPECT_EQ(refusal(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{}), EAGAIN);
    EXPECT_TRUE(site.is_empty());
  }
}

TEST_P(Dialect, AJoinsEventCountsForItAndForItsId) {
  const uint32_t id = create_id(RDMA_PS_UDP);
  EXPECT_EQ(error_of([&] { join(id, 1, "239.1.1.1"); }), EINVAL);
  bind_to(id, "192.0.2.1");
  EXPECT_EQ(error_of([&] { join(id, 1, "192.0.2.9"); }), EINVAL);
  const uint32_t unread = join(id, 1, "239.1.1.1");
  const uint32_t read = join(id, 2, "239.1.1.2");
  EXPECT_EQ(destroy(RDMA_USER_CM_CMD_LEAVE_MCAST, unread), 0);
  const rdma_ucm_event_resp event = take(kMulticastJoin);
  EXPECT_EQ(event.uid, 2);
  EXPECT_EQ(event.param.ud.qp_num, 0xff'ffff);
  EXPECT_EQ(wire::Gid::from_raw(event.param.ud.ah_attr.grh.dgid), ip("239.1.1.2"));
  EXPECT_EQ(destroy(RDMA_USER_CM_CMD_LEAVE_MCAST, read), 1);
  EXPECT_EQ(error_of([&] { destroy(RDMA_USER_CM_CMD_LEAVE_MCAST, read); }), ENOENT);
  EXPECT_EQ(destroy(RDMA_USER_CM_CMD_DESTROY_ID, id), 1);
}

TEST_P(Dialect, AnEventThatTheProgramWritesComesBack) {
  constexpr uint32_t kWriteCmEvent = 24;
  constexpr uint32_t kUserEvent = 18;
  const uint32_t id = create_id(RDMA_PS_TCP);
  run(kWriteCmEvent, std::array<uint32_t, 6>{id, 0, kUserEvent, 3, 77, 77});
  const rdma_ucm_event_resp event = take(EventType{kUserEvent});
  EXPECT_EQ(event.status, 3);
  EXPECT_EQ(load_prefix<uint64_t>(bytes_of(event.param)), 77 * 0x1'0000'0001);
  EXPECT_EQ(refusal(kWriteCmEvent, std::array<uint32_t, 6>{id, 0, 9}), EINVAL);
}

TEST_P(Dialect, CommandsOutOfOrderAreRefused) {
  const uint32_t id = create_id(RDMA_PS_TCP);
  EXPECT_EQ(error_of([&] { create_id(0x0105); }), EINVAL);
  EXPECT_EQ(error_of([&] { bind_to(id + 1, "::"); }), ENOENT);
  EXPECT_EQ(refusal(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{.id = id}), EINVAL);
  EXPECT_EQ(refusal(RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{.id = id}), EINVAL);
  EXPECT_EQ(refusal(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{.id = id}), EINVAL);
  EXPECT_EQ(refusal(RDMA_USER_CM_CMD_REJECT, rdma_ucm_reject{.id = id}), EINVAL);
  EXPECT_EQ(refusal(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{id}), EINVAL);
  EXPECT_EQ(refusal(RDMA_USER_CM_CMD_INIT_QP_ATTR, rdma_ucm_init_qp_attr{.id = id}), EINVAL);
  EXPECT_EQ(refusal(RDMA_USER_CM_CMD_GET_OPTION, id), ENOSYS);
  bind_to(id, "0.0.0.0");
  EXPECT_EQ(error_of([&] { resolve(id, "::1", kPort); }), EINVAL);
}

INSTANTIATE_TEST_SUITE_P(Both, Dialect, testing::Bool(),
                         [](const auto& info) { return info.param ? "WithAfIb" : "IpOnly"; });

}  // namespace
}  // namespace softrnic::sim
