// How a connection begins and ends, and the QP's states.

#include <gtest/gtest.h>

#include "tests/iwarp/testbed.h"

namespace softrnic::iwarp::testing {
namespace {

using Outcomes = std::vector<Outcome>;
using Ends = std::vector<StreamEnd>;

void expect_both_ended(Testbed& bed, const Pair& pair, StreamEnd end) {
  EXPECT_EQ(bed.client_host().ends, Ends{end});
  EXPECT_EQ(bed.server_host().ends, Ends{end});
  for (const Qp* qp : {&pair.client, &pair.server}) {
    EXPECT_EQ(qp->state(), IBV_QPS_ERR);
    EXPECT_TRUE(qp->events.empty());
  }
}

TEST(IwarpStart, EachKindOfRtrLetsTheServerSendFirstAndCompletesNothing) {
  using enum RdmapOpcode;
  for (const auto& [offer, choice, first] :
       {std::tuple(Rtr::kSend, Rtr::kWrite, kSend), std::tuple(Rtr::kWrite, Rtr::kWrite, kWrite),
        std::tuple(Rtr::kRead, Rtr::kWrite, kReadRequest),
        std::tuple(Rtr::kWrite, Rtr::kRead, kReadRequest)}) {
    Testbed bed;
    auto [client, server, to_server, to_client] = bed.connect({{.rtr = offer}, {.rtr = choice}, 0});
    client.post_receive(0, client.zeroed_buffer(8));
    server.post_receive(1, server.zeroed_buffer(8));
    server.post({0});
    bed.run();
    EXPECT_EQ(to_server.opcodes(), std::vector{first});
    EXPECT_EQ(client.completions(), all_succeeded(1));
    EXPECT_EQ(server.completions(), all_succeeded(1));

    client.post({0});
    client.post_read(1, client.zeroed_buffer(8), server.zeroed_buffer(8));
    bed.run();
    EXPECT_EQ(client.completions(), all_succeeded(2));
    EXPECT_EQ(server.completions(), Outcomes{succeeded(1)});
  }
}

TEST(IwarpStart, AReadRtrCountsAgainstTheDepth) {
  Testbed bed;
  const Pair pair = bed.connect({.client = {.rtr = Rtr::kRead}, .depth = 1});
  pair.client.post_read(0, pair.client.zeroed_buffer(8), pair.server.zeroed_buffer(8));
  bed.run();
  EXPECT_EQ(pair.client.completions(), all_succeeded(1));
}

TEST(IwarpStart, WithoutAnRtrTheServerWaitsForTheClientsFirstFpdu) {
  for (const wire::MpaSettings client : {wire::MpaSettings{.revision = 1}, {.rtr = Rtr::kNone}}) {
    Testbed bed;
    const Pair pair = bed.connect({client});
    pair.server.post({0, IBV_WR_RDMA_WRITE});
    pair.client.post({0, IBV_WR_RDMA_WRITE});
    pair.to_server.arrived = 19;
    bed.run();
    EXPECT_TRUE(pair.to_client.bytes.empty());
    pair.to_server.arrived = 20;
    bed.run();
    EXPECT_EQ(pair.server.completions(), all_succeeded(1));
  }
}

TEST(IwarpStates, TheStepsOfLibrdmacmSucceedBeforeAndAfterTheConnection) {
  Testbed bed;
  Qp& server = bed.server_host().create_qp();
  const auto take_steps = [&] {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR}) {
      const ibv_qp_attr change{.qp_state = state, .qp_access_flags = IBV_ACCESS_REMOTE_READ};
      EXPECT_EQ(server.modify(change, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS), 0);
    }
    EXPECT_EQ(server.modify({.qp_state = IBV_QPS_RTS}, 0), 0);
  };
  take_steps();
  EXPECT_EQ(server.state(), IBV_QPS_RTR);
  EXPECT_EQ(server.modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE), EINVAL);
  EXPECT_EQ(server.try_post({}), EINVAL);
  server.post_receive(0, server.zeroed_buffer(8));

  const Pair pair = bed.connect(bed.client_host().create_qp(), server, {.depth = 7});
  take_steps();
  const ibv_qp_attr attributes = bed.server_host().engine().query_qp(server.real());
  EXPECT_EQ(
      std::tuple(attributes.qp_state, attributes.max_rd_atomic, attributes.max_dest_rd_atomic),
      std::tuple(IBV_QPS_RTS, 7, 7));
  pair.client.post({});
  bed.run();
  EXPECT_EQ(server.completions(), all_succeeded(1));
}

TEST(IwarpStates, AQpCanBeConnectedAgainOnlyAfterAReset) {
  Testbed bed;
  auto [client, server, to_server, to_client] = bed.connect();
  EXPECT_EQ(error_of([&, &qp = server] { bed.connect(bed.client_host().create_qp(), qp); }),
            EINVAL);
  EXPECT_EQ(error_of([&] { bed.server_host().engine().connect_qp(1, nullptr, {}, bed.now()); }),
            EINVAL);
  server.post_receive(7, server.zeroed_buffer(5000));
  client.post_send(7, client.zeroed_buffer(5000));
  to_server.arrived = 2000;
  bed.run();
  client.move_to(IBV_QPS_RESET);
  server.move_to(IBV_QPS_RESET);
  EXPECT_EQ(bed.server_host().ends, Ends{StreamEnd::kAborted});

  bed.connect(client, server);
  server.post_receive(0, server.zeroed_buffer(8));
  client.post({0});
  bed.run();
  EXPECT_EQ(client.completions(), all_succeeded(1));
  EXPECT_EQ(server.completions(), all_succeeded(1));
}

TEST(IwarpClose, SqdFinishesTheRequestsSoFarAndThenClosesBothSides) {
  Testbed bed;
  const Pair pair = bed.connect();
  auto& [client, server, to_server, to_client] = pair;
  to_server.capacity = 10'000;
  const Buffer& message = client.random_buffer(500'000);
  const Buffer& received = server.zeroed_buffer(500'000);
  const Buffer& read = client.zeroed_buffer(500'000);
  server.post_receive(0, received);
  server.post_receive(1, received);
  client.post_send(0, message);
  client.post_read(1, read, received);
  client.move_to(IBV_QPS_SQD);
  client.post({2});
  bed.run();

  expect_both_ended(bed, pair, StreamEnd::kClosed);
  EXPECT_FALSE(to_server.is_reset);
  EXPECT_TRUE(read.bytes == message.bytes);
  EXPECT_EQ(client.completions(), (Outcomes{succeeded(0), succeeded(1), flushed(2)}));
  EXPECT_EQ(server.completions(), (Outcomes{succeeded(0), flushed(1)}));

  server.move_to(IBV_QPS_SQD);  // Its own rdma_disconnect() comes late.
  server.post({3});
  server.post_receive(4, received);
  bed.run();
  EXPECT_EQ(server.completions(), (Outcomes{flushed(3), flushed(4)}));
  expect_both_ended(bed, pair, StreamEnd::kClosed);
}

TEST(IwarpClose, WhatCrossesTheCloseIsStillPlacedOrDroppedInSilence) {
  Testbed bed;
  const Pair pair = bed.connect();
  bed.run();
  pair.client.post_receive(0, pair.client.zeroed_buffer(8));
  pair.client.move_to(IBV_QPS_SQD);
  pair.server.post({0});
  pair.server.post({1});
  pair.server.move_to(IBV_QPS_SQD);
  bed.run();
  EXPECT_EQ(pair.client.completions(), all_succeeded(1));
  expect_both_ended(bed, pair, StreamEnd::kClosed);
}

TEST(IwarpClose, TheCmClosesByNumberOnlyAQpWhoseStreamIsOpen) {
  Testbed bed;
  const Pair pair = bed.connect();
  const Qp& unconnected = bed.client_host().create_qp();
  const uint32_t number = pair.client.real().number().value();
  for (const uint32_t to_close : {1U, unconnected.real().number().value(), number, number}) {
    bed.client_host().engine().close_qp(to_close, bed.now());
  }
  bed.run();
  expect_both_ended(bed, pair, StreamEnd::kClosed);
  EXPECT_EQ(unconnected.state(), IBV_QPS_INIT);
}

TEST(IwarpClose, SqdWithoutAConnectionFlushes) {
  Testbed bed;
  Qp& qp = bed.client_host().create_qp();
  qp.post_receive(0, qp.zeroed_buffer(8));
  qp.move_to(IBV_QPS_SQD);
  EXPECT_EQ(qp.completions(), Outcomes{flushed(0)});
  EXPECT_EQ(bed.client_host().ends, Ends{});
}

TEST(IwarpClose, ErrAbortsAndFlushesEvenAHalfFilledReceive) {
  Testbed bed;
  const Pair pair = bed.connect();
  pair.server.post_receive(0, pair.server.zeroed_buffer(9000));
  pair.client.post_send(0, pair.client.zeroed_buffer(9000));
  pair.to_server.capacity = pair.to_server.arrived = 2000;
  bed.run();
  pair.client.move_to(IBV_QPS_ERR);
  EXPECT_EQ(pair.client.completions(), Outcomes{flushed(0)});
  pair.to_server.arrived = SIZE_MAX;
  bed.run();
  EXPECT_TRUE(pair.to_server.is_reset);
  EXPECT_EQ(pair.server.completions(), Outcomes{flushed(0)});
  expect_both_ended(bed, pair, StreamEnd::kAborted);
}

TEST(IwarpClose, DestroyingAQpLosesNothingThatHadCompleted) {
  Testbed bed;
  const Pair pair = bed.connect();
  pair.server.post_receive(0, pair.server.zeroed_buffer(8));
  pair.client.post({});
  pair.client.destroy();
  bed.run();
  EXPECT_EQ(pair.server.completions(), all_succeeded(1));
  EXPECT_EQ(bed.client_host().ends, Ends{StreamEnd::kClosed});
  EXPECT_EQ(bed.server_host().ends, Ends{StreamEnd::kClosed});
}

TEST(IwarpClose, AStreamThatEndsWithinAnFpduIsAborted) {
  Testbed bed;
  auto [qp, in, out] = bed.add_target();
  in.forge({});
  in.bytes.pop_back();
  in.is_ended = true;
  bed.run();
  EXPECT_EQ(bed.server_host().ends, Ends{StreamEnd::kAborted});
}

TEST(IwarpClose, APeerThatStandsStillIsGivenUp) {
  for (const bool has_output : {false, true}) {
    Testbed bed;
    auto [qp, in, out] = bed.add_target({.is_initiator = true});
    out.capacity = 0;
    if (has_output) qp.post({0});
    qp.post_receive(1, qp.zeroed_buffer(8));
    qp.move_to(IBV_QPS_SQD);
    bed.run_for(Timeouts().close_timeout - 1ms);
    EXPECT_EQ(qp.state(), IBV_QPS_SQD);
    bed.run_for(1ms);
    EXPECT_EQ(qp.completions().back(), flushed(1));
    EXPECT_EQ(out.is_reset, has_output);
    EXPECT_EQ(bed.server_host().ends, Ends{has_output ? StreamEnd::kAborted : StreamEnd::kClosed});
    EXPECT_EQ(bed.server_host().engine().next_deadline(), kNever);
  }
}

TEST(IwarpClose, ATerminateIsReadEvenIfAWriteFailsFirst) {
  Testbed bed;
  auto [qp, in, out] = bed.add_target({.is_initiator = true});
  in.forge({.opcode = RdmapOpcode::kTerminate, .msn = 1, .payload = Data(4)});
  in.is_reset = out.is_reset = true;
  qp.post({0});
  bed.server_host().engine().transmit(bed.now());
  bed.run();
  EXPECT_EQ(qp.completions(), Outcomes{failed(0, IBV_WC_REM_OP_ERR)});
  EXPECT_EQ(bed.server_host().ends, Ends{StreamEnd::kTerminated});
}

TEST(IwarpClose, AFailedDeviceEndsEveryStream) {
  Testbed bed;
  const Pair open = bed.connect();
  const Pair held = bed.connect({.client = {.rtr = Rtr::kNone}});
  bed.run();
  bed.server_host().engine().fail_all(bed.now());
  bed.run();
  EXPECT_EQ(open.to_client.terminate().cause, Cause::kLocalCatastrophe);
  EXPECT_TRUE(held.to_client.bytes.empty());
  EXPECT_EQ(bed.client_host().ends, (Ends{StreamEnd::kTerminated, StreamEnd::kAborted}));
}

}  // namespace
}  // namespace softrnic::iwarp::testing
