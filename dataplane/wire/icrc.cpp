#include "dataplane/wire/icrc.h"

#include <algorithm>
#include "dataplane/wire/crc.h"

namespace softrnic::wire {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename Network>
Icrc compute_masked(const Network& network, ConstBytes packet) {
  struct {
    Be64 in_place_of_lrh{~uint64_t{0}};
    Network network;
    Bth bth;
  } masked{.network = network, .bth = load<Bth>(packet.data())};
  masked.bth.fecn_becn = 0xff;
  return std::bit_cast<Icrc>(crc32(crc32(0, bytes_of(masked)), packet.subspan(sizeof(Bth))));
}

template <typename IpHeader>
Icrc compute_masked(const IpHeader& ip, UdpHeader udp, ConstBytes packet) {
  udp.checksum = Be16(0xffff);
  const struct {
    IpHeader ip;
    UdpHeader udp;
  } network{ip, udp};
  return compute_masked(network, packet);
}

Ipv6Header mask(Ipv6Header ip) {
  ip.version_class_flow = Be32(ip.version_class_flow.value() | 0x0fff'ffff);
  ip.hop_limit = 0xff;
  return ip;
}

// Polynomials over GF(2) modulo the CRC's, reflected: bit 31 is the constant term.
constexpr uint32_t kPolynomial = 0xedb8'8320;
constexpr uint32_t kOne = 1U << 31;

constexpr uint32_t times_x(uint32_t p) { return p >> 1 ^ ((p & 1) != 0 ? kPolynomial : 0); }
constexpr uint32_t divided_by_x(uint32_t p) {
  return (p & kOne) != 0 ? (p ^ kPolynomial) << 1 | 1 : p << 1;
}

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = times_x(b)) product ^= (a & kOne) != 0 ? b : 0;
  return product;
}

// From the ID field to the start of the transport packet.
constexpr size_t kBytesFromId = sizeof(Ipv4Header) - offsetof(Ipv4Header, id) + sizeof(UdpHeader);

// Entry n undoes the passage of n 32-bit words through the CRC register.
constexpr auto kRewindWords = [] {
  std::array<uint32_t, (kBytesFromId + kMaxPacketSize) / 4 + 1> table{};
  uint32_t factor = kOne;
  for (uint32_t& entry : table) {
    entry = factor;
    for (int bit = 0; bit < 32; ++bit) factor = divided_by_x(factor);
  }
  return table;
}();

// Of the million ways to damage one byte of the largest packet, these few wind back to a difference
// in the ID alone. Where a byte lies decides that, and not how long the packet is.
constexpr std::array<IdAlias, 21> kIdAliases{{
    {93, 0x771c},   {93, 0x9924},   {93, 0xee38},   {93, 0x3249},   {93, 0x4555},   {93, 0xab6d},
    {93, 0xdc71},   {93, 0x6492},   {93, 0x138e},   {93, 0xfdb6},   {93, 0x8aaa},   {93, 0x56db},
    {93, 0x21c7},   {93, 0xcfff},   {93, 0xb8e3},   {1776, 0x5cba}, {2229, 0xd508}, {2229, 0xaa11},
    {2229, 0x7f19}, {2536, 0xb3f6}, {3325, 0xca91},
}};

}  // namespace

std::span<const IdAlias> id_aliases(size_t packet_size) noexcept {
  return {kIdAliases.begin(),
          std::ranges::lower_bound(kIdAliases, packet_size + kIcrcSize, {}, &IdAlias::offset)};
}

Icrc compute_icrc(const Ipv4Header& ip, const UdpHeader& udp, ConstBytes packet) noexcept {
  Ipv4Header masked = ip;
  masked.tos = masked.ttl = 0xff;
  masked.checksum = Be16(0xffff);
  return compute_masked(masked, udp, packet);
}

Icrc compute_icrc(const Ipv6Header& ip, const UdpHeader& udp, ConstBytes packet) noexcept {
  return compute_masked(mask(ip), udp, packet);
}

Icrc compute_icrc(const Grh& grh, ConstBytes packet) noexcept {
  return compute_masked(mask(grh), packet);
}

Icrc compute_icrc(const Path& path, Flow flow, ConstBytes packet) noexcept {
  const UdpHeader udp = make_udp_header(flow.source_port, packet.size());
  return path.source.is_ipv4() ? compute_icrc(make_ipv4_header(path, flow.ipv4_id, packet.size(),
                                                               IpChecksum::kOffloaded),
                                              udp, packet)
                               : compute_icrc(make_ipv6_header(path, packet.size()), udp, packet);
}

// A CRC is linear: the difference between two CRCs is the CRC of the difference between their
// messages. Wound back to the word that holds the ID, it must be zero outside the ID's 16 bits.
std::optional<uint16_t> verify_icrc_without_id(const Path& arrival, Flow flow, ConstBytes packet,
                                               Icrc icrc) noexcept {
  if (packet.size() < sizeof(Bth) || packet.size() > kMaxPacketSize || packet.size() % 4 != 0) {
    return std::nullopt;
  }
  const uint32_t difference =
      std::bit_cast<uint32_t>(icrc) ^ std::bit_cast<uint32_t>(compute_icrc(arrival, flow, packet));
  if (difference == 0) return flow.ipv4_id;
  if (!arrival.source.is_ipv4()) return std::nullopt;
  const uint32_t word = multiply(difference, kRewindWords[(kBytesFromId + packet.size()) / 4]);
  if (word > 0xffff) return std::nullopt;
  return static_cast<uint16_t>(flow.ipv4_id ^ Be16::from_raw(static_cast<uint16_t>(word)).value());
}

}  // namespace softrnic::wire
