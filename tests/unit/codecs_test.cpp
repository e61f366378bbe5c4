#include <gtest/gtest.h>
#include <zlib.h>

#include <map>

#include "base/random.h"
#include "dataplane/wire/cm_messages.h"
#include "dataplane/wire/frame.h"
#include "dataplane/wire/icrc.h"

namespace softrnic::wire {
namespace {

using Data = std::vector<std::byte>;

constexpr size_t kEthernetSize = 14;
constexpr Path kIpv4Path{.source = Gid::from_ipv4({192, 0, 2, 1}),
                         .destination = Gid::from_ipv4({198, 51, 100, 2}),
                         .traffic_class = 0x6a,
                         .hop_limit = 9};
constexpr Path kIpv6Path{.source = {{0x20, 0x01, 0x0d, 0xb8, 1}},
                         .destination = {{0x20, 0x01, 0x0d, 0xb8, 2}},
                         .flow_label = Be24(0xa'bcde),
                         .traffic_class = 0x6a,
                         .hop_limit = 9};
constexpr Path kV1Path{.source = kIpv4Path.source,
                       .destination = kIpv4Path.destination,
                       .flow_label = Be24(0xa'bcde),
                       .traffic_class = 0x6a,
                       .hop_limit = 9,
                       .version = RoceVersion::kV1};

Data make_frame(const Path& path, size_t payload_size, uint16_t ipv4_id = 0x1234) {
  const Headers headers{.bth = Bth::make({Service::kRc, Operation::kSend}, Qpn(0x11), Psn(5))};
  Data frame(kMaxFrameSize, std::byte{0xa5});
  Random random(payload_size);
  for (std::byte& byte : write_packet(&frame[frame_headroom(path)], headers, payload_size)) {
    byte = static_cast<std::byte>(random.next());
  }
  frame.resize(seal_frame(frame.data(), {.path = path, .flow = {0xc001, ipv4_id}},
                          packet_size(headers.bth.opcode, payload_size)));
  return frame;
}

// The bits that the ICRC takes as ones, by their offset from the IP header (A17.3.3).
std::map<size_t, uint8_t> variant_bits(const Path& path) {
  if (path.is_v1()) return {{0, 0x0f}, {1, 0xff}, {2, 0xff}, {3, 0xff}, {7, 0xff}, {44, 0xff}};
  if (path.source.is_ipv4()) {
    return {{1, 0xff}, {8, 0xff}, {10, 0xff}, {11, 0xff}, {26, 0xff}, {27, 0xff}, {32, 0xff}};
  }
  return {{0, 0x0f}, {1, 0xff},  {2, 0xff},  {3, 0xff},
          {7, 0xff}, {46, 0xff}, {47, 0xff}, {52, 0xff}};
}

Icrc icrc_by_zlib(const Path& path, const Data& frame) {
  std::vector<uint8_t> covered(8, 0xff);
  for (size_t i = kEthernetSize; i < frame.size() - 4; ++i) {
    covered.push_back(static_cast<uint8_t>(frame[i]));
  }
  for (const auto& [offset, bits] : variant_bits(path)) covered[8 + offset] |= bits;
  const uLong crc = ::crc32(0, covered.data(), covered.size());
  return {std::byte(crc), std::byte(crc >> 8), std::byte(crc >> 16), std::byte(crc >> 24)};
}

Icrc icrc_of(const Data& frame) { return load<Icrc>(&frame[frame.size() - 4]); }

TEST(Icrc, AgreesWithZlibForEveryPadLength) {
  for (const Path& path : {kIpv4Path, kIpv6Path, kV1Path}) {
    for (const size_t size : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 33, 4095, 4096}) {
      const Data frame = make_frame(path, size);
      const size_t end_of_payload = frame_headroom(path) + sizeof(Bth) + size;
      EXPECT_EQ(icrc_of(frame), icrc_by_zlib(path, frame)) << size;
      EXPECT_EQ(Data(frame.begin() + end_of_payload, frame.end() - 4), Data((4 - size % 4) % 4));
    }
  }
}

TEST(Icrc, CatchesAFlipOfAnyBitButThoseThatRoutersChange) {
  for (const Path& path : {kIpv4Path, kIpv6Path}) {
    auto variant = variant_bits(path);
    if (path.source.is_ipv4())
      variant[1] = variant[8] = variant[10] = variant[11] = 0;  // Checksum.
    const Data original = make_frame(path, 33);
    for (size_t bit = 0; bit < 8 * (original.size() - kEthernetSize); ++bit) {
      Data frame = original;
      frame[kEthernetSize + bit / 8] ^= std::byte(1 << bit % 8);
      EXPECT_EQ(static_cast<bool>(parse_frame(frame)), (variant[bit / 8] >> bit % 8 & 1) != 0)
          << "bit " << bit;
    }
  }
}

TEST(Icrc, GivesAwayTheIpv4IdAtEveryLength) {
  Random random(1);
  for (size_t size = 0; size <= kMaxMtu; size += 4) {
    const auto id = static_cast<uint16_t>(random.next());
    const Data frame = make_frame(kIpv4Path, size, id);
    const Flow guess{0xc001, static_cast<uint16_t>(random.next())};
    ASSERT_EQ(verify_icrc_without_id(kIpv4Path, guess, parse_frame(frame)->packet, icrc_of(frame)),
              id);
  }
}

TEST(Icrc, WithoutTheIdStillCatchesEveryFlipInAShortPayload) {
  for (const Path& path : {kIpv4Path, kIpv6Path}) {
    const Data frame = make_frame(path, 64);
    const ConstBytes original = parse_frame(frame)->packet;
    for (size_t bit = 8 * sizeof(Bth); bit < 8 * original.size(); ++bit) {
      Data packet(original.begin(), original.end());
      packet[bit / 8] ^= std::byte(1 << bit % 8);
      EXPECT_FALSE(verify_icrc_without_id(path, {0xc001}, packet, icrc_of(frame))) << bit;
    }
  }
}

TEST(Frame, KeepsItsPathAndMayHaveEthernetPaddingButNotBeCutShort) {
  for (const Path& path : {kIpv4Path, kIpv6Path, kV1Path}) {
    Data bytes = make_frame(path, 0);
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_FALSE(parse_frame(Data(bytes.begin(), bytes.begin() + size))) << size;
    }
    bytes.resize(bytes.size() + 2);
    const auto frame = parse_frame(bytes);
    ASSERT_TRUE(frame);
    EXPECT_EQ(frame->path, path);
    EXPECT_EQ(frame->packet.size(), sizeof(Bth));
  }
}

TEST(Frame, OtherTrafficIsToldApartFromDamage) {
  const auto error_after_changing = [](size_t offset) {
    Data frame = make_frame(kIpv4Path, 8);
    frame[offset] ^= std::byte{1};
    return parse_frame(frame).error();
  };
  EXPECT_EQ(error_after_changing(13), FrameError::kNotRoce);    // EtherType
  EXPECT_EQ(error_after_changing(21), FrameError::kNotRoce);    // Fragment offset
  EXPECT_EQ(error_after_changing(37), FrameError::kNotRoce);    // UDP port
  EXPECT_EQ(error_after_changing(39), FrameError::kMalformed);  // UDP length
  EXPECT_EQ(error_after_changing(55), FrameError::kBadIcrc);    // Payload
}

TEST(Frame, AVlanTagLeavesTheIcrcRight) {
  for (const Path& path : {kIpv4Path, kIpv6Path, kV1Path}) {
    Data bytes = make_frame(path, 8);
    bytes.insert(bytes.begin(), sizeof(VlanTag), std::byte{0});
    insert_vlan_tag(&bytes[sizeof(VlanTag)], 0x123, 5);
    EXPECT_EQ(load<Be32>(&bytes[12]).value(), 0x8100'a123U);
    EXPECT_EQ(parse_link_header(bytes).vlan, 0x123);
    ASSERT_TRUE(parse_frame(bytes));
    EXPECT_EQ(parse_frame(bytes)->path, path);
  }
}

TEST(Frame, TheIpChecksumMayBeLeftToTheNic) {
  Data bytes = make_frame(kIpv4Path, 0);
  seal_frame(bytes.data(), {.path = kIpv4Path}, sizeof(Bth), IpChecksum::kOffloaded);
  EXPECT_EQ(load<Ipv4Header>(&bytes[kEthernetSize]).checksum, Be16(0));
  EXPECT_EQ(parse_frame(bytes).error(), FrameError::kMalformed);
  EXPECT_TRUE(parse_frame(parse_link_header(bytes), IpChecksum::kOffloaded));
}

TEST(Frame, TheGrhAreaOfRoceV1IsTheGrhOfTheFrame) {
  const Data bytes = make_frame(kV1Path, 8);
  EXPECT_TRUE(std::ranges::equal(make_grh_area(kV1Path, sizeof(Bth) + 8),
                                 std::span(bytes).subspan(kEthernetSize, sizeof(Grh))));
}

TEST(Frame, MacAddressesComeFromGroupsAndFromLinkLocalGids) {
  const auto gid = [](const char* text) { return Gid::parse(text).value_or(Gid{}); };
  EXPECT_EQ(multicast_mac(gid("239.129.2.3")), (MacAddress{1, 0, 0x5e, 1, 2, 3}));
  EXPECT_EQ(kV1Path.group_gid(gid("239.129.2.3")), gid("ff0e::ffff:239.129.2.3"));
  EXPECT_EQ(multicast_mac(gid("ff0e::ffff:239.129.2.3")), (MacAddress{0x33, 0x33, 239, 129, 2, 3}));
  EXPECT_EQ(embedded_mac(gid("fe80::7efe:90ff:fe75:3cd8")),
            (MacAddress{0x7c, 0xfe, 0x90, 0x75, 0x3c, 0xd8}));
  EXPECT_FALSE(embedded_mac(gid("fe80::1")));
}

TEST(Frame, Ipv6CannotPoseAsIpv4) {
  for (const size_t address_offset : {8, 24}) {
    Data frame = make_frame(kIpv6Path, 8);
    kIpv4Path.source.copy_to(&frame[kEthernetSize + address_offset]);
    store(&frame[frame.size() - 4], icrc_by_zlib(kIpv6Path, frame));
    EXPECT_FALSE(parse_frame(frame));
  }
}

TEST(Frame, SourcePortsAreEphemeralAndDifferBetweenQps) {
  EXPECT_GE(source_port_for(kIpv4Path, Qpn(0)), 0xc000);
  EXPECT_GE(source_port_for(kIpv6Path, Qpn(0)), 0xc000);
  EXPECT_NE(source_port_for(kIpv4Path, Qpn(1, 7)), source_port_for(kIpv4Path, Qpn(1, 8)));
  EXPECT_NE(source_port_for(kIpv4Path, Qpn(1, 7)), source_port_for(kIpv4Path, Qpn(2, 7)));
}

// The bytes of extended headers after the BTH, from the table of opcodes in IBTA vol. 1, 9.2.1.
std::map<unsigned, size_t> extended_header_sizes() {
  const std::map<unsigned, size_t> rc{
      {0x00, 0}, {0x01, 0}, {0x02, 0},  {0x03, 4},  {0x04, 0},  {0x05, 4}, {0x06, 16}, {0x07, 0},
      {0x08, 0}, {0x09, 4}, {0x0a, 16}, {0x0b, 20}, {0x0c, 16}, {0x0d, 4}, {0x0e, 0},  {0x0f, 4},
      {0x10, 4}, {0x11, 4}, {0x12, 12}, {0x13, 28}, {0x14, 28}, {0x16, 4}, {0x17, 4},  {0x1d, 16}};
  std::map<unsigned, size_t> sizes{{0x64, 8}, {0x65, 12}, {0x81, 0}};
  for (const auto& [code, size] : rc) {
    sizes[code] = size;
    if (code <= 0x0b) sizes[0x20 | code] = size;
    sizes[0xa0 | code] = code >= 0x0d && code <= 0x12 ? size : size + 4;
  }
  return sizes;
}

TEST(Packet, EachOpcodeHasTheHeadersOfTheSpecification) {
  const auto sizes = extended_header_sizes();
  for (unsigned code = 0; code < 256; ++code) {
    SCOPED_TRACE(code);
    Data bytes(sizeof(Bth) + (sizes.contains(code) ? sizes.at(code) : 64));
    for (size_t i = 2; i < bytes.size(); ++i) bytes[i] = std::byte(i);
    bytes[0] = std::byte(code);
    const auto packet = parse_packet(bytes);
    ASSERT_EQ(static_cast<bool>(packet), sizes.contains(code));
    if (!packet) continue;

    Data again(packet_size(packet->bth.opcode, 0));
    write_packet(again.data(), *packet, 0);
    EXPECT_EQ(again, bytes);
    EXPECT_EQ(parse_packet(ConstBytes(bytes).first(bytes.size() - 4)).error(),
              ParseError::kTruncated);
  }
}

TEST(Packet, OpcodesAreMadeAsTheyAreRead) {
  for (const auto& [code, size] : extended_header_sizes()) {
    const auto opcode = std::bit_cast<Opcode>(static_cast<uint8_t>(code));
    const OpcodeInfo& info = opcode.info();
    EXPECT_EQ(Opcode(opcode.service(), info.operation, info.position, info.parts & (kImmDt | kIeth))
                  .code(),
              code);
  }
}

TEST(Packet, BadLengthsAndVersionsAreRefused) {
  const auto error = [](uint8_t opcode, uint8_t second_byte, size_t size) {
    Data bytes(size);
    store(bytes.data(), std::array{opcode, second_byte});
    return parse_packet(bytes).error();
  };
  EXPECT_EQ(error(0x04, 0x01, 12), ParseError::kUnknownVersion);
  EXPECT_EQ(error(0x04, 0x30, 12), ParseError::kTruncated);  // Padding, but no payload.
  EXPECT_EQ(error(0x04, 0x00, 13), ParseError::kBadLength);
  EXPECT_EQ(error(0x04, 0x00, 12 + 4100), ParseError::kBadLength);
  EXPECT_EQ(error(0x11, 0x00, 20), ParseError::kBadLength);  // An ACK with a payload.
}

TEST(Mad, OnlyACmSendToQp1WithItsQkeyIsAccepted) {
  const MadPacket good = make_mad_packet({7, Mra{.local_id = Be32(3)}}, Psn(0));
  EXPECT_TRUE(parse_mad(*parse_packet(good)));
  // The destination QP, the Q_Key, the base version, class, class version, method and attribute.
  for (const size_t offset : {7, 15, 20, 21, 22, 23, 36}) {
    MadPacket bad = good;
    bad[offset] ^= std::byte{0x40};
    EXPECT_FALSE(parse_mad(*parse_packet(bad))) << offset;
  }
  EXPECT_FALSE(parse_mad(*parse_packet(ConstBytes(good).first(good.size() - 4))));
}

TEST(Numbers, RnrTimersAreThoseOfTheSpecification) {
  constexpr std::array kMicroseconds{655360, 10,    20,    30,     40,     60,     80,     120,
                                     160,    240,   320,   480,    640,    960,    1280,   1920,
                                     2560,   3840,  5120,  7680,   10240,  15360,  20480,  30720,
                                     40960,  61440, 81920, 122880, 163840, 245760, 327680, 491520};
  for (uint8_t code = 0; code < 32; ++code) {
    EXPECT_EQ(decode_rnr_timer(code) / 1us, kMicroseconds.at(code));
  }
}

TEST(Gid, IsWrittenAsItIsParsedAndKnowsItsKind) {
  const std::map<std::string, std::string> kinds{
      {"192.0.2.1", "4"}, {"127.0.0.9", "4l"}, {"239.1.2.3", "4m"},
      {"0.0.0.0", "4u"},  {"2001:db8::1", ""}, {"::1", "l"},
      {"ff0e::1", "m"},   {"::", "u"},         {"fe80::1", "s"}};
  for (const auto& [text, kind] : kinds) {
    const Gid gid = Gid::parse(text).value_or(Gid{{1}});
    EXPECT_EQ(fmt::format("{}", gid), text);
    EXPECT_EQ(fmt::format("{}{}{}{}{}", gid.is_ipv4() ? "4" : "", gid.is_loopback() ? "l" : "",
                          gid.is_multicast() ? "m" : "", gid.is_unspecified() ? "u" : "",
                          gid.is_link_local() ? "s" : ""),
              kind);
  }
  EXPECT_FALSE(Gid::parse("192.0.2"));
}

}  // namespace
}  // namespace softrnic::wire
