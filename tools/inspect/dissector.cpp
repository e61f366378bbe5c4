#include "tools/inspect/dissector.h"

#include "dataplane/wire/icrc.h"
#include "dataplane/wire/packet.h"

namespace softrnic::inspect {
namespace {

using wire::Be16;
using wire::EthernetHeader;
using wire::kIcrcSize;

constexpr Be16 kServiceVlan{0x88a8};
constexpr size_t kLeastRoceSize = sizeof(wire::Bth) + kIcrcSize;

template <typename Header>
std::optional<Header> take(Snap& bytes) {
  if (bytes.captured.size() < sizeof(Header)) return std::nullopt;
  const auto header = load<Header>(bytes.captured.data());
  bytes = bytes.after(sizeof header);
  return header;
}

wire::Icrc icrc_of(ConstBytes datagram) {
  return load<wire::Icrc>(&datagram[datagram.size() - kIcrcSize]);
}
ConstBytes packet_of(ConstBytes datagram) { return datagram.first(datagram.size() - kIcrcSize); }

template <typename... Headers>
RocePacket check_icrc(const wire::Path& path, Snap datagram, const Headers&... headers) {
  RocePacket packet{path, datagram.first(datagram.size - std::min(datagram.size, kIcrcSize))};
  if (datagram.is_whole() && datagram.size >= kLeastRoceSize) {
    const bool is_good =
        compute_icrc(headers..., packet.bytes.captured) == icrc_of(datagram.captured);
    packet.icrc = is_good ? Crc::kGood : Crc::kBad;
  }
  return packet;
}

// A capture on a host sees a burst of packets for one QP as one datagram, before its NIC splits it
// or after that has joined it. Returns the size of each, or 0 if this is not such a burst.
size_t offloaded_size(const wire::Path& path, wire::Flow flow, ConstBytes datagram) {
  const wire::Qpn destination = wire::peek_destination(datagram);
  const size_t end = std::min(datagram.size() - kLeastRoceSize, wire::kMaxPacketSize + kIcrcSize);
  for (size_t size = kLeastRoceSize; size <= end; size += 4) {
    const ConstBytes first = datagram.first(size);
    if (wire::peek_destination(datagram.subspan(size)) == destination &&
        verify_icrc_without_id(path, flow, packet_of(first), icrc_of(first))) {
      return size;
    }
  }
  return 0;
}

bool split_burst(const wire::Path& path, wire::Flow flow, ConstBytes rest, Listener& listener) {
  const size_t size = offloaded_size(path, flow, rest);
  for (; size != 0 && rest.size() >= kLeastRoceSize; ++flow.ipv4_id) {
    const ConstBytes part = rest.first(std::min(size, rest.size()));
    const bool is_good =
        verify_icrc_without_id(path, flow, packet_of(part), icrc_of(part)).has_value();
    listener.on_roce(
        {path, {packet_of(part), part.size() - kIcrcSize}, is_good ? Crc::kGood : Crc::kBad});
    rest = rest.subspan(part.size());
  }
  return size != 0;
}

template <typename IpHeader>
void dissect_udp(const wire::Path& path, const IpHeader& ip, Snap bytes, Listener& listener) {
  const auto udp = take<wire::UdpHeader>(bytes);
  if (!udp || udp->destination_port != Be16(wire::kRoceUdpPort)) return;
  RocePacket packet = check_icrc(path, bytes, ip, *udp);
  wire::Flow flow{udp->source_port.value()};
  if constexpr (std::is_same_v<IpHeader, wire::Ipv4Header>) {
    flow.ipv4_id = ip.id.value();
    if (ip.version_ihl != IpHeader::kNoOptions) packet.icrc = Crc::kUnchecked;
  }
  if (packet.icrc == Crc::kBad && split_burst(path, flow, bytes.captured, listener)) return;
  listener.on_roce(packet);
}

template <typename IpHeader>
void dissect_transport(const wire::Path& path, const IpHeader& ip, uint8_t protocol, Snap bytes,
                       Listener& listener) {
  if (protocol == wire::kUdpProtocol) return dissect_udp(path, ip, bytes, listener);
  Snap rest = bytes;
  const auto tcp = protocol == wire::kTcpProtocol ? take<wire::TcpHeader>(rest) : std::nullopt;
  if (tcp && tcp->size() >= sizeof *tcp && tcp->size() <= bytes.size) {
    listener.on_tcp({path, *tcp, bytes.after(tcp->size())});
  }
}

// Short frames are padded. A length of 0 is that of a segment which a NIC has yet to split.
Snap limited(Snap bytes, size_t length) {
  return length == 0 || length > bytes.size ? bytes : bytes.first(length);
}

void dissect_ipv4(Snap bytes, Listener& listener) {
  Snap rest = bytes;
  const auto ip = take<wire::Ipv4Header>(rest);
  if (!ip || (ip->flags_offset.value() & wire::Ipv4Header::kFragmentMask) != 0) return;
  const size_t header_size = (ip->version_ihl & 0xf) * size_t{4};
  bytes = limited(bytes, ip->total_length.value());
  if (header_size < sizeof *ip || header_size > bytes.size) return;
  const wire::Path path{.source = wire::Gid::from_ipv4(ip->source),
                        .destination = wire::Gid::from_ipv4(ip->destination),
                        .traffic_class = ip->tos};
  dissect_transport(path, *ip, ip->protocol, bytes.after(header_size), listener);
}

wire::Path path_of(const wire::Ipv6Header& ip) {
  const uint32_t word = ip.version_class_flow.value();
  return {.source = ip.source,
          .destination = ip.destination,
          .traffic_class = static_cast<uint8_t>(word >> 20)};
}

void dissect_ipv6(Snap bytes, Listener& listener) {
  if (const auto ip = take<wire::Ipv6Header>(bytes)) {
    dissect_transport(path_of(*ip), *ip, ip->next_header,
                      limited(bytes, ip->payload_length.value()), listener);
  }
}

void dissect_grh(Snap bytes, Listener& listener) {
  if (const auto grh = take<wire::Grh>(bytes)) {
    wire::Path path = path_of(*grh);
    path.version = wire::RoceVersion::kV1;
    listener.on_roce(check_icrc(path, limited(bytes, grh->payload_length.value()), *grh));
  }
}

struct CookedHeader {
  std::array<uint8_t, 14> direction_and_address;
  Be16 type;
};

struct Cooked2Header {
  Be16 type;
  std::array<uint8_t, 18> netdev_and_address;
};

Be16 take_link_header(LinkType type, Snap& bytes) {
  switch (type) {
    case LinkType::kEthernet: return take<EthernetHeader>(bytes).value_or(EthernetHeader{}).type;
    case LinkType::kLinuxCooked: return take<CookedHeader>(bytes).value_or(CookedHeader{}).type;
    case LinkType::kLinuxCooked2: return take<Cooked2Header>(bytes).value_or(Cooked2Header{}).type;
    case LinkType::kRawIp: break;
  }
  return load_prefix<uint8_t>(bytes.captured) >> 4 == 4 ? EthernetHeader::kIpv4
                                                        : EthernetHeader::kIpv6;
}

}  // namespace

void dissect(LinkType type, Snap frame, Listener& listener) {
  frame.size = std::max(frame.size, frame.captured.size());
  Be16 kind = take_link_header(type, frame);
  while (kind == EthernetHeader::kVlan || kind == kServiceVlan) {
    kind = take<wire::VlanTag>(frame).value_or(wire::VlanTag{}).type;
  }
  if (kind == EthernetHeader::kIpv4) dissect_ipv4(frame, listener);
  if (kind == EthernetHeader::kIpv6) dissect_ipv6(frame, listener);
  if (kind == EthernetHeader::kRoceV1) dissect_grh(frame, listener);
}

}  // namespace softrnic::inspect
