// MPA, DDP and RDMAP against bytes that others made, and the negotiation against its RFC.

#include <gtest/gtest.h>

#include <fstream>

#include "dataplane/wire/crc.h"
#include "dataplane/wire/mpa.h"
#include "dataplane/wire/mpa_setup.h"
#include "tests/iwarp/tcp_capture.h"
#include "tests/sim/verbs.h"

namespace softrnic::wire {
namespace {

using tests::Data;

constexpr const char* kCaptures = SOURCE_DIR "/tests/captures";
// Their licences keep these out of the repository.
constexpr const char* kHardwareCaptures = SOURCE_DIR "/../shared/reference/hardware/iwarp";
constexpr const char* kRfcExamples = SOURCE_DIR "/../shared/reference/hardware/rfc5044";

ConstBytes text(std::string_view words) { return std::as_bytes(std::span(words)); }

// Reads as the daemon does: never more than the frame is known to need.
Data take_frame(MpaFrameKind kind, Data& stream) {
  size_t size = 0;
  while (const size_t missing = *missing_mpa_bytes(kind, std::span(stream).first(size))) {
    size += missing;
  }
  Data frame(stream.data(), stream.data() + size);
  stream.erase(stream.begin(), stream.begin() + std::ssize(frame));
  return frame;
}

// Parses the FPDUs in place, and builds each again in dirty memory.
std::vector<Segment> reproduce(Bytes stream, bool has_crc, bool has_markers, uint64_t start = 0) {
  Framing reader(has_crc, has_markers, start);
  Framing writer = reader;
  std::vector<Segment> segments;
  while (const size_t size = reader.measure(stream)) {
    Data original(stream.data(), stream.data() + size);
    const Segment segment = *parse_segment(*reader.open(stream.first(size)));
    segments.push_back(segment);
    stream = stream.subspan(size);

    Data again(size, std::byte{0xa5});
    std::ranges::copy(segment.payload, write_segment_header(&again[kUlpduOffset], segment));
    const size_t ulpdu_size = segment.header_size() + segment.payload.size();
    EXPECT_EQ(writer.seal(again.data(), ulpdu_size), size);
    // siw does not clear its padding, and without a CRC that field may hold anything.
    const size_t end = kUlpduOffset + ulpdu_size;
    const bool is_dirty = !has_markers && end % 4 != 0 && original[size - 5] != std::byte{0};
    original.resize(is_dirty ? end : size - (has_crc ? 0 : 4));
    again.resize(original.size());
    EXPECT_EQ(again, original) << "FPDU " << segments.size();
  }
  EXPECT_TRUE(stream.empty());
  return segments;
}

struct Capture {
  explicit Capture(const std::filesystem::path& file) : bytes(tests::read_conversation(file)) {
    const Data request_bytes = take_frame(MpaFrameKind::kRequest, bytes.from_client);
    const Data reply_bytes = take_frame(MpaFrameKind::kReply, bytes.from_server);
    request = *parse_mpa_request(request_bytes, {});
    reply = *parse_mpa_reply(reply_bytes);
    EXPECT_EQ(request.encode(), request_bytes);
    EXPECT_EQ(reply.encode(), reply_bytes);
    from_client = reproduce(bytes.from_client, request.crc || reply.crc, reply.markers);
    from_server = reproduce(bytes.from_server, request.crc || reply.crc, request.markers);
  }
  static Capture of_siw(std::string_view name) {
    return Capture(fmt::format("{}/iwarp-ipv4-{}.pcap", kCaptures, name));
  }

  tests::Conversation bytes;
  MpaFrame request;
  MpaFrame reply;
  std::vector<Segment> from_client;
  std::vector<Segment> from_server;
};

size_t reproduce_all(const char* folder, std::string_view prefix) {
  size_t fpdus = 0;
  for (const auto& file : tests::find_captures(folder, prefix)) {
    SCOPED_TRACE(file.filename().string());
    const Capture capture(file);
    fpdus += capture.from_client.size() + capture.from_server.size();
  }
  return fpdus;
}

TEST(IwarpCaptures, EveryFrameAndFpduOfSiwIsReproduced) {
  EXPECT_GT(reproduce_all(kCaptures, "iwarp-"), 80U);
}

TEST(IwarpHardwareCaptures, EveryFrameAndFpduIsReproduced) {
  if (!std::filesystem::exists(kHardwareCaptures)) GTEST_SKIP() << "no " << kHardwareCaptures;
  EXPECT_GT(reproduce_all(kHardwareCaptures, ""), 80U);
}

TEST(IwarpHardwareCaptures, TheExamplesOfRfc5044AreReproduced) {
  if (!std::filesystem::exists(kRfcExamples)) GTEST_SKIP() << "no " << kRfcExamples;
  for (const auto& [figure, position, msn] : {std::tuple(5, 0, 1U), std::tuple(6, 0x1ec, 2U)}) {
    Data fpdu(52);
    std::ifstream(fmt::format("{}/fig{}-fpdu.bin", kRfcExamples, figure), std::ios::binary)
        .read(reinterpret_cast<char*>(fpdu.data()), std::ssize(fpdu));
    const Segment segment = reproduce(fpdu, true, true, position).at(0);
    EXPECT_EQ(segment.opcode, RdmapOpcode::kSend);
    EXPECT_EQ(segment.msn, msn);
    EXPECT_TRUE(std::ranges::equal(segment.payload, Data(24)));
  }
}

TEST(IwarpCaptures, OurPeerToPeerHandshakeIsTheSameAsSiws) {
  const Capture capture = Capture::of_siw("rping-p2p-crc");
  EXPECT_EQ(make_mpa_request({}, {1, 1}, {}), capture.request);
  EXPECT_EQ(accept_mpa_request(capture.request, {}, {1, 1}, {}).reply, capture.reply);
  EXPECT_EQ(*conclude_mpa({}, {1, 1}, capture.reply, 64),
            (MpaTerms{.is_initiator = true, .revision = 2, .rtr = Rtr::kWrite, .depths = {1, 1}}));
}

TEST(IwarpCaptures, ARejectionCarriesPrivateData) {
  const Capture capture = Capture::of_siw("reject");
  EXPECT_TRUE(std::ranges::equal(capture.reply.private_data, text("no thanks")));
  EXPECT_EQ(conclude_mpa({}, {}, capture.reply, 64).error(), MpaError::kRejected);
  MpaFrame ours = *parse_mpa_reply(reject_mpa_request(capture.request, text("no thanks")).encode());
  ours.depths = capture.reply.depths;
  EXPECT_EQ(ours, capture.reply);
}

TEST(IwarpCaptures, AReadRequestNamesWhereItsResponseGoes) {
  const Capture capture = Capture::of_siw("large-crc");
  ASSERT_EQ(capture.from_client.at(6).opcode, RdmapOpcode::kReadRequest);
  const auto read = load<ReadRequest>(capture.from_client[6].payload.data());
  EXPECT_EQ(read.size.value(), 3501U);
  EXPECT_EQ(read.source_stag.value(), capture.from_client[3].stag);
  EXPECT_EQ(read.sink_stag.value(), capture.from_server.at(0).stag);
  EXPECT_EQ(read.sink_offset.value(), capture.from_server[0].offset);
  EXPECT_EQ(Framing(true, false).max_ulpdu_size(1448),
            sizeof(TaggedHeader) + capture.from_server[0].payload.size());
}

TEST(IwarpCaptures, SiwsTerminateIsReadByTheRfc) {
  const Capture stag = Capture::of_siw("terminate-stag");
  EXPECT_EQ(parse_terminate(stag.from_server.at(0).payload).cause, Cause::kTaggedInvalidStag);
  const Capture swapped = Capture::of_siw("terminate-no-buffer");
  EXPECT_EQ(describe(parse_terminate(swapped.from_server.at(0).payload).cause), "an unknown cause");
}

TEST(Mpa, TheCrcIsCastagnolis) { EXPECT_EQ(crc32c(text("123456789")), 0xe306'9283); }

TEST(Mpa, MarkersPointAtTheLengthFieldWhereverAnFpduStarts) {
  Random random(1);
  for (uint64_t start = 0; start < 512; start += 4) {
    for (const size_t size : {0, 1, 14, 501, 502, 503, 506, 507, 1010, 1015, 65'535}) {
      Data ulpdu(size);
      for (std::byte& byte : ulpdu) byte = static_cast<std::byte>(random.next());
      Framing writer(true, true, start);
      Framing reader = writer;
      Data fpdu(writer.fpdu_size(size));
      std::ranges::copy(ulpdu, &fpdu[kUlpduOffset]);
      ASSERT_LE(writer.seal(fpdu.data(), size), kMaxFpduSize);
      for (size_t at = (512 - start) % 512; at < fpdu.size(); at += 512) {
        const auto distance = static_cast<uint16_t>(start == 0 && at > 0 ? at - 4 : at);
        ASSERT_EQ(load<Be32>(&fpdu[at]).value(), distance) << start << " " << size;
      }
      ASSERT_EQ(reader.measure(std::span(fpdu).first(fpdu.size() - 1)), 0U);
      ASSERT_EQ(reader.measure(fpdu), fpdu.size());
      ASSERT_TRUE(std::ranges::equal(*reader.open(fpdu), ulpdu)) << start << " " << size;
    }
  }
}

TEST(Mpa, TheLongestUlpduFitsTheMssWhereverItStarts) {
  for (size_t mss = 140; mss < 2100; ++mss) {
    for (uint64_t start = 0; start < 512; start += 4) {
      const Framing framing(true, start % 8 == 0, start);
      ASSERT_LE(framing.fpdu_size(framing.max_ulpdu_size(mss)), mss) << start;
    }
  }
  EXPECT_EQ(Framing(true, false).max_ulpdu_size(0), 128U);
  EXPECT_EQ(Framing(true, false).max_ulpdu_size(65'483), 64'768U);
}

TEST(Rdmap, MaskedAtomicsKeepToTheirFields) {
  const AtomicRequest add{.add_or_swap = Be64(0x0001'8001'0101'0001),
                          .add_or_swap_mask = Be64(0x8000'8000'8080'8000)};
  EXPECT_EQ(add.apply(0xffff'8000'01ff'00ff), 0x0000'0001'0200'0100U);
  const AtomicRequest swap{.reserved_opcode = Be32(AtomicRequest::kCompareSwap),
                           .add_or_swap = Be64(0xabcd),
                           .add_or_swap_mask = Be64(0xff00),
                           .compare = Be64(0x7734),
                           .compare_mask = Be64(0x00ff)};
  EXPECT_EQ(swap.apply(0x1234), 0xab34U);
  EXPECT_EQ(swap.apply(0x1235), 0x1235U);
}

TEST(Rdmap, ATerminateIsLaidOutAsInRfc5040) {
  Data culprit(sizeof(UntaggedHeader) + sizeof(ReadRequest), std::byte{7});
  write_segment_header(culprit.data(), {.opcode = RdmapOpcode::kReadRequest, .msn = 9});
  Data ulpdu(kMaxTerminateSize);
  const auto control_of = [&](Cause cause, size_t size) {
    EXPECT_EQ(write_terminate(ulpdu.data(), cause, culprit), size);
    return load<Be32>(&ulpdu[sizeof(UntaggedHeader)]).value();
  };
  EXPECT_EQ(control_of(Cause::kBadCrc, 22), 0x2002'0000U);
  EXPECT_EQ(control_of(Cause::kNoBuffer, 42), 0x1202'c000U);
  EXPECT_EQ(control_of(Cause::kOutOfBounds, 70), 0x0101'e000U);
  EXPECT_EQ(load<Be16>(&ulpdu[22]).value(), culprit.size());
  EXPECT_TRUE(std::ranges::equal(std::span(ulpdu).subspan(24), culprit));
}

// Both sides' terms, by way of the bytes.
std::pair<MpaTerms, MpaTerms> negotiate(const MpaSettings& client, const MpaSettings& server,
                                        ReadDepths asked = {4, 4}, ReadDepths given = {4, 4}) {
  const auto request = parse_mpa_request(make_mpa_request(client, asked, {}).encode(), server);
  const MpaAcceptance acceptance = accept_mpa_request(*request, server, given, {});
  return {*conclude_mpa(client, asked, *parse_mpa_reply(acceptance.reply.encode()), 64),
          acceptance.terms};
}

TEST(MpaSetup, AnyTwoSettingsAgreeOnMatchingTerms) {
  std::vector<MpaSettings> all;
  all.reserve(32);
  for (unsigned i = 0; i < 32; ++i) {
    all.push_back({static_cast<uint8_t>(1 + i % 2), (i & 2) != 0, (i & 4) != 0, Rtr(i / 8)});
  }
  for (const MpaSettings& server : all) {
    for (MpaSettings client : all) {
      if (!parse_mpa_request(make_mpa_request(client, {}, {}).encode(), server)) {
        ASSERT_GT(client.revision, server.revision);
        client = mpa_fallback(client).value_or(client);
      }
      const auto [ours, theirs] = negotiate(client, server);
      ASSERT_EQ(ours, (MpaTerms{true,
                                client.revision,
                                client.crc || server.crc,
                                server.markers,
                                client.markers,
                                theirs.rtr,
                                {4, 4}}));
      ASSERT_EQ(
          theirs,
          (MpaTerms{
              false, ours.revision, ours.crc, client.markers, server.markers, ours.rtr, {4, 4}}));
      const bool prefers_read = client.rtr == Rtr::kWrite && server.rtr == Rtr::kRead;
      const Rtr wanted = prefers_read ? Rtr::kRead : client.rtr;
      ASSERT_EQ(ours.rtr, client.revision == 1 ? Rtr::kNone : wanted);
    }
  }
  EXPECT_FALSE(mpa_fallback({.revision = 1}));
}

TEST(MpaSetup, NeitherSideMayReadMoreThanTheOtherServes) {
  const auto [client, server] = negotiate({}, {}, {2, 16}, {8, 5});
  EXPECT_EQ(client.depths, (ReadDepths{2, 8}));
  EXPECT_EQ(server.depths, (ReadDepths{8, 2}));
  EXPECT_EQ(negotiate({.rtr = Rtr::kRead}, {}, {}, {}).second.depths, (ReadDepths{1, 0}));
}

TEST(MpaSetup, UnstatedDepthsAreEchoedAndChangeNothing) {
  const ReadDepths unstated{ReadDepths::kUnstated, ReadDepths::kUnstated};
  const auto [reply, terms] =
      accept_mpa_request(make_mpa_request({}, unstated, {}), {}, {3, 5}, {});
  EXPECT_EQ(reply.depths, unstated);
  EXPECT_EQ(terms.depths, (ReadDepths{3, 5}));
  EXPECT_EQ(conclude_mpa({}, {6, 7}, reply, 64)->depths, (ReadDepths{6, 7}));
}

TEST(MpaSetup, APeerToPeerRequestGetsAPeerToPeerReplyEvenWithoutAnOffer) {
  MpaFrame request = make_mpa_request({}, {}, {});
  request.rtr_kinds = 0;
  const MpaFrame reply = accept_mpa_request(request, {.rtr = Rtr::kNone}, {}, {}).reply;
  EXPECT_TRUE(reply.is_peer_to_peer && reply.offers(Rtr::kWrite));
}

TEST(MpaSetup, AReplyOfRevision1WillDo) {
  EXPECT_EQ(*conclude_mpa({}, {3, 5}, {.kind = MpaFrameKind::kReply}, 64),
            (MpaTerms{.is_initiator = true, .depths = {3, 5}}));
}

TEST(MpaSetup, AReplyThatCannotBeMetIsAnsweredWithATerminate) {
  const auto farewell_to = [](const MpaFrame& reply) {
    Data fpdu = make_mpa_farewell({}, reply, conclude_mpa({}, {}, reply, 64).error());
    return parse_terminate(reproduce(fpdu, true, reply.markers).at(0).payload).cause;
  };
  MpaFrame reply =
      accept_mpa_request(make_mpa_request({}, {}, {}), {.markers = true}, {}, {}).reply;
  reply.depths.outbound = 65;
  EXPECT_EQ(farewell_to(reply), Cause::kInsufficientIrd);
  reply.rtr_kinds = 0;
  EXPECT_EQ(farewell_to(reply), Cause::kNoMatchingRtr);
}

TEST(MpaSetup, WhatIsNotARequestFailsAsEarlyAsItCan) {
  const auto error_at = [](ConstBytes bytes) {
    return missing_mpa_bytes(MpaFrameKind::kRequest, bytes).error();
  };
  EXPECT_EQ(error_at(text("G")), MpaError::kNotMpa);
  EXPECT_EQ(error_at(text("MPA ID Rep")), MpaError::kWrongRole);
  EXPECT_EQ(error_at(text("MPA ID Req Frame\x40\x01\x02\x01")), MpaError::kBadLength);

  Data frame = MpaFrame{.revision = 3}.encode();
  EXPECT_EQ(parse_mpa_request(frame, {}).error(), MpaError::kUnsupportedRevision);
  store(&frame[16], Be16(0x1002));  // Enhanced, without the depths.
  EXPECT_EQ(parse_mpa_request(frame, {}).error(), MpaError::kBadLength);
}

TEST(MpaSetup, PrivateDataHasALimit) {
  const Data most(kMaxMpaPrivateData, std::byte{1});
  EXPECT_EQ(parse_mpa_request(make_mpa_request({}, {}, most).encode(), {})->private_data, most);
  EXPECT_EQ(sim::error_of([] { make_mpa_request({}, {}, Data(kMaxMpaPrivateData + 1)); }), EINVAL);
}

}  // namespace
}  // namespace softrnic::wire
