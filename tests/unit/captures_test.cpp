// The codecs against bytes that other implementations made.

#include <gtest/gtest.h>

#include "dataplane/wire/cm_messages.h"
#include "dataplane/wire/frame.h"
#include "dataplane/wire/icrc.h"
#include "tests/unit/capture_file.h"

namespace softrnic::wire {
namespace {

using tests::Data;

constexpr const char* kCaptures = SOURCE_DIR "/tests/captures";
// Their licence keeps these out of the repository.
constexpr const char* kHardwareCaptures = SOURCE_DIR "/../shared/reference/hardware/roce";

// Writes into dirty memory, as on a link.
Data encode_again(const Frame& frame, const Packet& packet) {
  Data bytes(kMaxFrameSize, std::byte{0xa5});
  const Bytes payload =
      write_packet(&bytes[frame_headroom(frame.path)], packet, packet.payload.size());
  std::ranges::copy(packet.payload, payload.begin());
  bytes.resize(
      seal_frame(bytes.data(), frame, packet_size(packet.bth.opcode, packet.payload.size())));
  return bytes;
}

void expect_mad_to_be_reproduced(const Frame& frame, const Packet& packet) {
  const auto mad = parse_mad(packet);
  if (!mad) FAIL() << "not a CM message";
  MadPacket again = make_mad_packet(*mad, packet.psn());
  // Two bits are the sender's choice: rxe clears MigReq, and sets AckReq though UD has no ACKs.
  again[offsetof(Bth, se_m_pad_tver)] ^= std::byte{Bth::kMigrated};
  again[offsetof(Bth, ack_request)] ^= std::byte{Bth::kAckRequest};
  EXPECT_TRUE(std::ranges::equal(again, frame.packet));
}

void expect_to_be_reproduced(const Data& bytes) {
  const auto frame = parse_frame(bytes);
  ASSERT_TRUE(frame);
  const auto packet = parse_packet(frame->packet);
  ASSERT_TRUE(packet);
  EXPECT_EQ(encode_again(*frame, *packet), bytes);
  if (packet->destination() == kManagementQp) expect_mad_to_be_reproduced(*frame, *packet);

  if (frame->path.is_v1()) return;
  const auto icrc = load<Icrc>(&bytes[bytes.size() - kIcrcSize]);
  EXPECT_EQ(verify_icrc_without_id(frame->path, {frame->flow.source_port}, frame->packet, icrc),
            frame->flow.ipv4_id);
}

// The packets point into the frames.
struct Capture {
  explicit Capture(std::string_view name)
      : frames(tests::read_frames(fmt::format("{}/roce-{}.pcap", kCaptures, name))) {}

  Packet packet(size_t index) const { return *parse_packet(parse_frame(frames.at(index))->packet); }
  template <typename Message>
  Message message(size_t index) const {
    const auto mad = parse_mad(packet(index));
    if (!mad) fail(EINVAL, "frame {} is not a CM message", index);
    return std::get<Message>(mad->message);
  }

  std::vector<Data> frames;
};

TEST(RxeCaptures, EveryFrameIsReproducedByteForByte) {
  const auto files = tests::find_captures(kCaptures, "roce-");
  ASSERT_GE(files.size(), 23U);
  for (const auto& file : files) {
    const auto frames = tests::read_frames(file);
    ASSERT_FALSE(frames.empty());
    for (size_t i = 0; i < frames.size(); ++i) {
      SCOPED_TRACE(fmt::format("{}, frame {}", file.filename().c_str(), i + 1));
      expect_to_be_reproduced(frames[i]);
    }
  }
}

// A round trip would hide two fields that had changed places. These values are tshark's.
TEST(RxeCaptures, ConnectionRequestHasTheFieldsThatTsharkShows) {
  const auto req = Capture("ipv4-rping").message<Req>(0);
  EXPECT_EQ(req.local_id.value(), 0x9734'81d9U);
  EXPECT_EQ(req.service_id, service_id(0x0106, 7174));
  EXPECT_EQ(req.ca_guid.value(), 0xff'fe00'0003U);
  EXPECT_EQ(req.qpn.value(), 0x11U);
  EXPECT_EQ(req.starting_psn.value(), 0x72'3767U);
  EXPECT_EQ(req.remote_response_timeout(), 20);
  EXPECT_EQ(req.local_response_timeout(), 20);
  EXPECT_EQ(req.retry_count(), 7);
  EXPECT_EQ(req.rnr_retry_count(), 7);
  EXPECT_EQ(req.mtu(), 3);
  EXPECT_EQ(req.max_cm_retries(), 15);
  EXPECT_EQ(req.primary.flow_label(), 0xf'a2ceU);  // tshark 4.0 drops the last 8 bits.
  EXPECT_EQ(req.primary.hop_limit, 64);
  EXPECT_EQ(req.primary.ack_timeout(), 17);
  EXPECT_EQ(req.primary.local_gid, Gid::parse("192.0.2.3"));
}

TEST(RxeCaptures, RepliesHaveTheFieldsThatTsharkShows) {
  const auto rep = Capture("ipv4-rping").message<Rep>(1);
  EXPECT_EQ(rep.local_id.value(), 0xce68'3a8eU);
  EXPECT_EQ(rep.remote_id.value(), 0x9734'81d9U);
  EXPECT_EQ(rep.starting_psn.value(), 0x1f'3626U);
  EXPECT_EQ(rep.rnr_retry_count(), 7);
  EXPECT_EQ(rep.ca_guid.value(), 0xff'fe00'0002U);
  EXPECT_EQ(Capture("ipv4-reject-no-listener").message<Rej>(1).reason.value(), 8);
  EXPECT_EQ(Capture("ipv6-reject-consumer").message<Rej>(1).reason.value(), 28);

  const Capture sidr("ipv4-ud-sidr");
  EXPECT_EQ(sidr.message<SidrRep>(1).request_id, sidr.message<SidrReq>(0).request_id);
  EXPECT_EQ(sidr.message<SidrRep>(1).qpn, sidr.packet(2).bth.dest_qp);
  EXPECT_EQ(sidr.message<SidrRep>(1).qkey, sidr.packet(2).deth.qkey);
}

TEST(RxeCaptures, IpCmHeaderIsReproducedInBothFamilies) {
  for (const char* name : {"ipv4-rping", "ipv6-rping"}) {
    const auto req = Capture(name).message<Req>(0);
    const auto header = load<IpCmHeader>(bytes_of(req.private_data).data());
    EXPECT_TRUE(header.is_valid());
    EXPECT_EQ(header.source(), req.primary.local_gid);
    EXPECT_EQ(header.destination(), req.primary.remote_gid);
    const auto again =
        IpCmHeader::make(header.source(), header.source_port.value(), header.destination());
    EXPECT_TRUE(std::ranges::equal(bytes_of(again), bytes_of(header)));
  }
}

TEST(RxeCaptures, AtomicsAndNaksHaveTheFieldsThatTsharkShows) {
  const Capture atomics("ipv4-rc-atomic");
  EXPECT_EQ(atomics.packet(3).info().operation, Operation::kFetchAdd);
  EXPECT_EQ(atomics.packet(3).psn(), Psn(4'262'704));
  EXPECT_EQ(atomics.packet(4).aeth.syndrome, Syndrome::ack());
  EXPECT_EQ(atomics.packet(4).original.value(), 0xf8f9'fafb'fcfd'feff);
  EXPECT_EQ(atomics.packet(5).info().operation, Operation::kCompareSwap);
  EXPECT_EQ(atomics.packet(5).atomic.swap_or_add.value(), 0x0102'0304'0506'0708U);
  EXPECT_EQ(atomics.packet(5).atomic.compare.value(), 0xf8f9'fafb'fcfd'ff00);
  EXPECT_EQ(Capture("ipv4-rc-rnr-nak").packet(4).aeth.syndrome, Syndrome::rnr_nak(0));
  EXPECT_EQ(Capture("ipv4-rc-nak-access").packet(4).aeth.syndrome,
            Syndrome::nak(NakCode::kRemoteAccessError));
}

TEST(HardwareCaptures, EveryRoceV2FrameIsReproducedButForItsUdpChecksum) {
  if (!std::filesystem::exists(kHardwareCaptures)) GTEST_SKIP() << "no " << kHardwareCaptures;
  const auto files = tests::find_captures(kHardwareCaptures, "rocev2-");
  ASSERT_FALSE(files.empty());
  for (const auto& file : files) {
    SCOPED_TRACE(file.filename().string());
    for (Data& bytes : tests::read_frames(file)) {
      const auto frame = parse_frame(bytes);
      ASSERT_TRUE(frame);
      store(&bytes[frame_headroom(frame->path) - sizeof(Be16)], Be16(0));
      expect_to_be_reproduced(bytes);
    }
  }
}

TEST(HardwareCaptures, RoceV1FramesAreReproducedByteForByte) {
  if (!std::filesystem::exists(kHardwareCaptures)) GTEST_SKIP() << "no " << kHardwareCaptures;
  const auto frames =
      tests::read_frames(fmt::format("{}/rocev1-write-ack.pcap", kHardwareCaptures));
  ASSERT_EQ(frames.size(), 2U);
  for (const Data& bytes : frames) expect_to_be_reproduced(bytes);

  const auto write = parse_frame(frames[0]);
  ASSERT_TRUE(write);
  EXPECT_TRUE(write->path.is_v1());
  EXPECT_EQ(write->path.source, Gid::parse("15.0.0.2"));
  EXPECT_EQ(write->path.traffic_class, 2);
  EXPECT_EQ(parse_packet(write->packet)->payload.size(), 5U);
}

}  // namespace
}  // namespace softrnic::wire
