// Each cause of a Terminate, and what both programs hear of it.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "tests/iwarp/testbed.h"

namespace softrnic::iwarp::testing {
namespace {

using enum RdmapOpcode;
using Outcomes = std::vector<Outcome>;
using Events = std::vector<ibv_event_type>;

void expect_terminated(Testbed& bed, const Pair& pair, Pipe& pipe, Cause cause) {
  EXPECT_EQ(pipe.terminate().cause, cause);
  EXPECT_TRUE(pipe.is_ended && !pipe.is_reset);
  EXPECT_EQ(pair.client.state(), IBV_QPS_ERR);
  EXPECT_EQ(pair.server.state(), IBV_QPS_ERR);
  EXPECT_EQ(bed.client_host().ends, std::vector{StreamEnd::kTerminated});
  EXPECT_EQ(bed.server_host().ends, std::vector{StreamEnd::kTerminated});
}

struct BadAccess {
  const char* name;
  unsigned access;
  memory::Domain domain;
  void (*spoil)(ibv_sge&);
  Cause of_write;
  Cause of_request;
};

TEST(IwarpTerminate, ABadKeyOrRangeIsRefusedWithTheCodeOfItsLayer) {
  using enum Cause;
  const auto keep = [](ibv_sge&) {};
  const std::array<BadAccess, 5> cases{{
      {"key", kFullAccess, kDomain, [](ibv_sge& to) { ++to.lkey; }, kTaggedInvalidStag,
       kInvalidStag},
      {"range", kFullAccess, kDomain, [](ibv_sge& to) { to.addr += 8; }, kTaggedOutOfBounds,
       kOutOfBounds},
      {"wrap", kFullAccess, kDomain, [](ibv_sge& to) { to.addr = -4; }, kTaggedOffsetWraps,
       kOffsetWraps},
      {"right", IBV_ACCESS_LOCAL_WRITE, kDomain, keep, kTaggedInvalidStag, kNoAccessRight},
      {"domain", kFullAccess, kOtherDomain, keep, kTaggedForeignStag, kForeignStag},
  }};
  for (const BadAccess& bad : cases) {
    for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
      SCOPED_TRACE(fmt::format("{}, opcode {}", bad.name, static_cast<int>(opcode)));
      Testbed bed;
      const Pair pair = bed.connect();
      const Buffer& target = bed.server_host().create_buffer(Data(8), bad.access, bad.domain);
      ibv_sge remote = target;
      bad.spoil(remote);
      pair.client.post(
          {0, opcode, {pair.client.random_buffer(8)}, remote, IBV_SEND_SIGNALED, 0, 1});
      pair.client.post_read(1, pair.client.zeroed_buffer(8), pair.server.zeroed_buffer(8));
      bed.run();

      const bool writes = opcode == IBV_WR_RDMA_WRITE;  // That has completed by then.
      expect_terminated(bed, pair, pair.to_client, writes ? bad.of_write : bad.of_request);
      EXPECT_EQ(pair.client.completions(),
                (Outcomes{{0, writes ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR}, flushed(1)}));
      EXPECT_EQ(pair.client.events, Events{IBV_EVENT_QP_ACCESS_ERR});
      EXPECT_EQ(pair.server.events, Events{IBV_EVENT_QP_ACCESS_ERR});
      EXPECT_TRUE(target.is_zero());
    }
  }
}

TEST(IwarpTerminate, AWriteThatIsStillBeingSentFailsItself) {
  Testbed bed;
  const Pair pair = bed.connect();
  pair.client.post_write(0, pair.client.zeroed_buffer(1 << 20), pair.server.zeroed_buffer(5000));
  bed.run();
  EXPECT_EQ(pair.client.completions(), Outcomes{failed(0, IBV_WC_REM_ACCESS_ERR)});
}

TEST(IwarpTerminate, AReadBeforeABadOneIsAnswered) {
  Testbed bed;
  const Pair pair = bed.connect();
  pair.client.post_read(0, pair.client.zeroed_buffer(9), pair.server.zeroed_buffer(9));
  pair.client.post_read(1, pair.client.zeroed_buffer(9), pair.server.zeroed_buffer(8));
  bed.run();
  EXPECT_EQ(pair.client.completions(), (Outcomes{succeeded(0), failed(1, IBV_WC_REM_ACCESS_ERR)}));
}

TEST(IwarpTerminate, AKeyThatGoesInTheMiddleOfAReadStopsItThere) {
  Testbed bed;
  const Pair pair = bed.connect();
  const Buffer& source = pair.server.zeroed_buffer(1 << 20);
  pair.client.post_read(0, pair.client.zeroed_buffer(1 << 20), source);
  pair.to_client.capacity = 0;
  bed.run();
  bed.server_host().engine().keys().remove(*source.region);
  pair.to_client.capacity = SIZE_MAX;
  bed.run();

  expect_terminated(bed, pair, pair.to_client, Cause::kInvalidStag);
  EXPECT_EQ(pair.client.completions(), Outcomes{failed(0, IBV_WC_REM_ACCESS_ERR)});
  const Segment culprit = pair.to_client.terminate().culprit.value_or(Segment());
  const auto quoted = load_prefix<wire::ReadRequest>(culprit.payload);
  EXPECT_GT(quoted.sink_offset.value(), 0U);
  EXPECT_EQ(quoted.sink_offset.value() + quoted.size.value(), 1U << 20);
}

TEST(IwarpTerminate, MemoryThatHasBeenUnmappedIsRefused) {
  void* page = ::mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP}) {
    Testbed bed;
    const Pair pair = bed.connect();
    const auto& region = bed.server_host().register_memory({static_cast<std::byte*>(page), 8});
    pair.client.post({0, opcode, {pair.client.zeroed_buffer(8)}, {region.iova, 8, region.key}});
    bed.run();
    EXPECT_EQ(pair.client.events, Events{IBV_EVENT_QP_ACCESS_ERR});
  }
  ::munmap(page, 4096);
}

TEST(IwarpTerminate, ASendWithNoReceiveGivesAnEventAndAFlush) {
  Testbed bed;
  const Pair pair = bed.connect();
  pair.client.post_receive(7, pair.client.zeroed_buffer(8));
  pair.client.post({});
  bed.run_for(Timeouts().receive_wait + 10ms);

  expect_terminated(bed, pair, pair.to_client, Cause::kNoBuffer);
  EXPECT_EQ(pair.client.completions(), (Outcomes{succeeded(0), flushed(7)}));
  EXPECT_EQ(pair.client.events, Events{IBV_EVENT_QP_REQ_ERR});
  EXPECT_EQ(pair.server.events, Events{IBV_EVENT_QP_REQ_ERR});
  EXPECT_EQ(bed.server_host().counters[Counter::kDroppedNoReceive], 1U);
}

// In a new process, since the log is rate-limited.
TEST(IwarpTerminate, BothSidesLogTheCause) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto send_unawaited = [] {
    Testbed bed;
    bed.connect().client.post({});
    bed.run_for(1min);
    ::_exit(0);
  };
  EXPECT_EXIT(send_unawaited(), ::testing::ExitedWithCode(0),
              "refused the peer's Send: no receive is posted.*"
              "terminated the stream at our Send: no receive was posted");
}

TEST(IwarpTerminate, AReceiveThatIsPostedSoonEnoughSavesTheStream) {
  Testbed bed;
  const Pair pair = bed.connect({.server = {.markers = true}});
  const Buffer& message = pair.client.random_buffer(3000);
  for (uint64_t id = 0; id < 3; ++id) pair.client.post_send(id, message);
  pair.client.move_to(IBV_QPS_SQD);
  for (uint64_t id = 0; id < 3; ++id) {
    bed.run_for(Timeouts().receive_wait * 3 / 4);
    const Buffer& buffer = pair.server.zeroed_buffer(3000);
    pair.server.post_receive(id, buffer);
    bed.run_for(10ms);
    EXPECT_TRUE(buffer.bytes == message.bytes);
  }
  EXPECT_EQ(pair.server.completions(), all_succeeded(3));
  EXPECT_EQ(bed.server_host().ends, std::vector{StreamEnd::kClosed});
}

TEST(IwarpTerminate, WithoutAGracePeriodAMissingReceiveFailsAtOnce) {
  Testbed bed(1, {.receive_wait = 0s});
  const Pair pair = bed.connect();
  pair.client.post({0, IBV_WR_RDMA_WRITE_WITH_IMM});
  bed.run();
  expect_terminated(bed, pair, pair.to_client, Cause::kNoBuffer);
}

TEST(IwarpTerminate, AReceiveThatCannotTakeItsSendFails) {
  const auto check = [](size_t size, unsigned access, ibv_wr_opcode opcode, Cause cause,
                        ibv_wc_status status, ibv_event_type at_sender) {
    Testbed bed;
    const Pair pair = bed.connect();
    const Buffer& buffer = pair.server.zeroed_buffer(size, access);
    pair.server.post_receive(0, buffer);
    pair.server.post_receive(1, buffer);
    pair.client.post({0, opcode, {pair.client.zeroed_buffer(2000)}, {}, 0, buffer.region->key});
    bed.run();
    expect_terminated(bed, pair, pair.to_client, cause);
    EXPECT_EQ(pair.server.completions(), (Outcomes{failed(0, status), flushed(1)}));
    EXPECT_EQ(pair.client.events, Events{at_sender});
  };
  check(1999, kFullAccess, IBV_WR_SEND, Cause::kTooLong, IBV_WC_LOC_LEN_ERR, IBV_EVENT_QP_REQ_ERR);
  check(2000, 0, IBV_WR_SEND, Cause::kDdpCatastrophe, IBV_WC_LOC_PROT_ERR, IBV_EVENT_QP_FATAL);
  check(2000, kFullAccess, IBV_WR_SEND_WITH_INV, Cause::kCannotInvalidate, IBV_WC_MW_BIND_ERR,
        IBV_EVENT_QP_ACCESS_ERR);
}

TEST(IwarpTerminate, AMisalignedAtomicChangesNothing) {
  Testbed bed;
  const Pair pair = bed.connect();
  const Buffer& words = pair.server.zeroed_buffer(16);
  pair.client.post_fetch_add(0, pair.client.zeroed_buffer(8), words.slice(4, 8), 1);
  bed.run();
  expect_terminated(bed, pair, pair.to_client, Cause::kStreamCatastrophe);
  EXPECT_EQ(pair.client.completions(), Outcomes{failed(0, IBV_WC_REM_INV_REQ_ERR)});
  EXPECT_TRUE(words.is_zero());
}

TEST(IwarpTerminate, ABadLocalKeyFailsItsRequestInTurnAndTellsThePeer) {
  for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    Testbed bed;
    const Pair pair = bed.connect();
    const Buffer& remote = pair.server.zeroed_buffer(8);
    ibv_sge bad = pair.client.zeroed_buffer(8);
    pair.client.post_read(0, bad, remote);
    ++bad.lkey;
    pair.client.post({1, opcode, {bad}, remote});
    pair.client.post({2, IBV_WR_RDMA_WRITE});
    bed.run();
    expect_terminated(bed, pair, pair.to_server, Cause::kLocalCatastrophe);
    EXPECT_EQ(pair.client.completions(),
              (Outcomes{succeeded(0), failed(1, IBV_WC_LOC_PROT_ERR), flushed(2)}));
    EXPECT_EQ(pair.server.events, Events{IBV_EVENT_QP_FATAL});
  }
}

TEST(IwarpTerminate, ACqThatOverrunsEndsTheStream) {
  Testbed bed;
  Qp& server = bed.server_host().create_qp({.receive_cq = &bed.server_host().create_cq(1).queue});
  const Pair pair = bed.connect(bed.client_host().create_qp(), server);
  for (uint64_t id = 0; id < 3; ++id) {
    server.post_receive(id, server.zeroed_buffer(8));
    pair.client.post({id});
  }
  bed.run();
  expect_terminated(bed, pair, pair.to_client, Cause::kLocalCatastrophe);
  EXPECT_EQ(server.events, Events{IBV_EVENT_QP_FATAL});
}

TEST(IwarpTerminate, TwoSidesWithFullStreamsCanBothTerminate) {
  Testbed bed;
  const Pair pair = bed.connect();
  bed.run();
  pair.to_server.capacity = pair.to_client.capacity = 5000;
  pair.client.post_write(0, pair.client.zeroed_buffer(1 << 20), {});
  pair.server.post_write(0, pair.server.zeroed_buffer(1 << 20), {});
  bed.server_host().engine().transmit(bed.now());
  bed.client_host().engine().transmit(bed.now());
  bed.run();
  expect_terminated(bed, pair, pair.to_client, Cause::kTaggedInvalidStag);
}

// The cause with which a QP meets these ULPDUs.
Cause answer_to(const std::vector<Data>& ulpdus) {
  Testbed bed;
  auto [qp, in, out] = bed.add_target();
  qp.post_receive(0, qp.zeroed_buffer(100));
  for (const Data& ulpdu : ulpdus) in.forge_ulpdu(ulpdu);
  bed.run();
  EXPECT_EQ(qp.events.size(), 1U);
  EXPECT_EQ(qp.completions(), Outcomes{flushed(0)});
  return out.terminate().cause;
}

Data patched(const Segment& segment, size_t offset, uint8_t value) {
  Data ulpdu = ulpdu_of(segment);
  ulpdu[offset] = std::byte{value};
  return ulpdu;
}

TEST(IwarpTerminate, EachMalformedHeaderHasItsCode) {
  const Segment send{.opcode = kSend, .msn = 1};
  EXPECT_EQ(answer_to({Data()}), Cause::kStreamCatastrophe);
  EXPECT_EQ(answer_to({patched({}, 0, 0xc2)}), Cause::kTaggedBadVersion);
  EXPECT_EQ(answer_to({patched(send, 0, 0x40)}), Cause::kUntaggedBadVersion);
  EXPECT_EQ(answer_to({patched(send, 1, 0x83)}), Cause::kBadRdmapVersion);
  EXPECT_EQ(answer_to({patched(send, 1, 0x4c)}), Cause::kUnexpectedOpcode);
  EXPECT_EQ(answer_to({patched(send, 1, 0x40)}), Cause::kUnexpectedOpcode);
  EXPECT_EQ(answer_to({patched(send, 9, 4)}), Cause::kInvalidQueue);
  EXPECT_EQ(answer_to({patched(send, 13, 2)}), Cause::kInvalidMsn);
  EXPECT_EQ(answer_to({patched(send, 17, 1)}), Cause::kInvalidOffset);
}

TEST(IwarpTerminate, EachMalformedOrUnexpectedMessageHasItsCode) {
  const auto message = [](RdmapOpcode opcode, size_t size, uint32_t msn = 1) {
    return ulpdu_of({.opcode = opcode, .msn = msn, .payload = Data(size, std::byte{1})});
  };
  EXPECT_EQ(answer_to({message(kReadRequest, 27)}), Cause::kStreamCatastrophe);
  EXPECT_EQ(answer_to({message(kReadRequest, 100)}), Cause::kTooLong);
  EXPECT_EQ(answer_to({message(kImmediate, 4)}), Cause::kStreamCatastrophe);
  EXPECT_EQ(answer_to({message(kAtomicRequest, 52)}), Cause::kUnexpectedOpcode);
  EXPECT_EQ(answer_to({message(kAtomicResponse, 12)}), Cause::kUnexpectedOpcode);
  EXPECT_EQ(answer_to({message(kReadResponse, 8)}), Cause::kUnexpectedOpcode);

  std::vector<Data> too_many;
  for (uint32_t msn = 1; msn <= 5; ++msn) {
    too_many.push_back(ulpdu_of({.opcode = kReadRequest, .msn = msn, .payload = Data(28)}));
  }
  EXPECT_EQ(answer_to(too_many), Cause::kNoBuffer);
}

TEST(IwarpTerminate, NothingOfACorruptFpduIsPlaced) {
  for (const bool has_crc : {true, false}) {
    Testbed bed;
    auto [qp, in, out] = bed.add_target({.crc = has_crc, .receives_markers = true});
    const Buffer& target = qp.zeroed_buffer(1000);
    in.forge({.stag = target.region->key,
              .offset = target.region->iova,
              .payload = qp.random_buffer(1000).bytes});
    in.bytes[has_crc ? 900 : 515] ^= std::byte{4};
    bed.run();
    EXPECT_EQ(out.terminate().cause, has_crc ? Cause::kBadCrc : Cause::kBadMarker);
    EXPECT_EQ(bed.server_host().counters[Counter::kDroppedBadIcrc], has_crc ? 1U : 0U);
    EXPECT_EQ(qp.events, Events{IBV_EVENT_QP_FATAL});
    EXPECT_TRUE(target.is_zero());
  }
}

TEST(IwarpTerminate, TheSinkOfAReadTakesNothingButItsResponse) {
  const auto answer_to_stray = [](Segment stray, uint32_t stag_error = 0) {
    Testbed bed;
    auto [qp, in, out] = bed.add_target({.is_initiator = true});
    const Buffer& sink = qp.zeroed_buffer(16, IBV_ACCESS_LOCAL_WRITE);
    qp.post_read(0, sink.slice(0, 8), {});
    bed.run();
    const auto read = load<wire::ReadRequest>(out.segments().at(0).payload.data());
    stray.stag = read.sink_stag.value() + stag_error;
    stray.offset += read.sink_offset.value();
    in.forge(stray);
    bed.run();
    EXPECT_TRUE(sink.is_zero());
    return out.terminate().cause;
  };
  const Data ones(9, std::byte{1});
  const ConstBytes word = std::span(ones).first(8);
  EXPECT_EQ(answer_to_stray({.opcode = kWrite, .payload = word}), Cause::kTaggedInvalidStag);
  EXPECT_EQ(answer_to_stray({.opcode = kReadResponse, .payload = word}, 1),
            Cause::kTaggedInvalidStag);
  for (const Segment& stray : {Segment{.opcode = kReadResponse, .payload = ones},
                               Segment{.opcode = kReadResponse, .payload = word.first(7)},
                               Segment{.opcode = kReadResponse, .offset = 8, .payload = word}}) {
    EXPECT_EQ(answer_to_stray(stray), Cause::kTaggedOutOfBounds);
  }
}

TEST(IwarpTerminate, ATerminateOfAnyFormIsHeededAndNotAnswered) {
  for (const size_t size : {0, 3, 4, 7, 80}) {
    Testbed bed;
    auto [qp, in, out] = bed.add_target();
    in.forge({.opcode = kTerminate, .msn = 1, .payload = Data(size, std::byte{0xff})});
    bed.run();
    EXPECT_EQ(qp.events, Events{IBV_EVENT_QP_FATAL});
    EXPECT_TRUE(out.bytes.empty() && out.is_ended);
  }
}

}  // namespace
}  // namespace softrnic::iwarp::testing
