#include "dataplane/wire/frame.h"

#include "dataplane/wire/icrc.h"

namespace softrnic::wire {
namespace {

bool carries_udp(const Ipv4Header& ip) {
  return ip.version_ihl == Ipv4Header::kNoOptions && ip.protocol == kUdpProtocol &&
         (ip.flags_offset.value() & Ipv4Header::kFragmentMask) == 0;
}

bool carries_udp(const Ipv6Header& ip) {
  return ip.version_class_flow.value() >> 28 == 6 && ip.next_header == kUdpProtocol;
}

bool is_consistent(const Ipv4Header& ip, size_t udp_length) {
  return ip.total_length.value() == sizeof ip + udp_length && internet_checksum(ip) == Be16(0);
}

// A mapped address would pass for the GID of an IPv4 peer (RFC 4942, 2.2).
bool is_consistent(const Ipv6Header& ip, size_t udp_length) {
  return ip.payload_length.value() == udp_length && !ip.source.is_ipv4() &&
         !ip.destination.is_ipv4();
}

void read_fields(const Ipv4Header& ip, Envelope& envelope) {
  envelope.path.source = Gid::from_ipv4(ip.source);
  envelope.path.destination = Gid::from_ipv4(ip.destination);
  envelope.path.traffic_class = ip.tos;
  envelope.path.hop_limit = ip.ttl;
  envelope.flow.ipv4_id = ip.id.value();
}

void read_fields(const Ipv6Header& ip, Envelope& envelope) {
  envelope.path.source = ip.source;
  envelope.path.destination = ip.destination;
  envelope.path.traffic_class = static_cast<uint8_t>(ip.version_class_flow.value() >> 20);
  envelope.path.flow_label = Be24(ip.version_class_flow.value() & 0xf'ffff);
  envelope.path.hop_limit = ip.hop_limit;
}

// The UDP checksum is not looked at: senders should leave it zero, and the ICRC covers more.
template <typename IpHeader>
Result<Frame, FrameError> parse_datagram(const EthernetHeader& ethernet, ConstBytes bytes) {
  if (bytes.size() < sizeof(IpHeader) + sizeof(UdpHeader)) return FrameError::kNotRoce;
  const auto ip = load<IpHeader>(bytes.data());
  const auto udp = load<UdpHeader>(bytes.data() + sizeof ip);
  if (!carries_udp(ip) || udp.destination_port != Be16(kRoceUdpPort)) return FrameError::kNotRoce;

  const size_t length = udp.length.value();
  if (!is_consistent(ip, length) || length > bytes.size() - sizeof ip ||
      length < sizeof udp + sizeof(Bth) + kIcrcSize ||
      length > sizeof udp + kMaxPacketSize + kIcrcSize) {
    return FrameError::kMalformed;
  }

  Frame frame;
  frame.packet = bytes.subspan(sizeof ip + sizeof udp, length - sizeof udp - kIcrcSize);
  const auto icrc = load<Icrc>(frame.packet.data() + frame.packet.size());
  if (icrc != compute_icrc(ip, udp, frame.packet)) return FrameError::kBadIcrc;
  frame.source_mac = ethernet.source;
  frame.destination_mac = ethernet.destination;
  frame.flow.source_port = udp.source_port.value();
  read_fields(ip, frame);
  return frame;
}

template <typename IpHeader>
size_t seal(std::byte* frame, const Envelope& envelope, Be16 type, const IpHeader& ip,
            size_t packet_size) {
  const UdpHeader udp = make_udp_header(envelope.flow.source_port, packet_size);
  std::byte* out =
      store(frame, EthernetHeader{envelope.destination_mac, envelope.source_mac, type});
  out = store(store(out, ip), udp);
  return store(out + packet_size, compute_icrc(ip, udp, {out, packet_size})) - frame;
}

}  // namespace

Result<Frame, FrameError> parse_frame(ConstBytes bytes) noexcept {
  if (bytes.size() < sizeof(EthernetHeader)) return FrameError::kNotRoce;
  const auto ethernet = load<EthernetHeader>(bytes.data());
  const ConstBytes rest = bytes.subspan(sizeof ethernet);
  if (ethernet.type == EthernetHeader::kIpv4) return parse_datagram<Ipv4Header>(ethernet, rest);
  if (ethernet.type == EthernetHeader::kIpv6) return parse_datagram<Ipv6Header>(ethernet, rest);
  return FrameError::kNotRoce;
}

size_t frame_headroom(const Path& path) noexcept {
  return sizeof(EthernetHeader) + sizeof(UdpHeader) +
         (path.source.is_ipv4() ? sizeof(Ipv4Header) : sizeof(Ipv6Header));
}

size_t seal_frame(std::byte* frame, const Envelope& envelope, size_t packet_size) noexcept {
  const Path& path = envelope.path;
  if (path.source.is_ipv4()) {
    const Ipv4Header ip = make_ipv4_header(path, envelope.flow.ipv4_id, packet_size);
    return seal(frame, envelope, EthernetHeader::kIpv4, ip, packet_size);
  }
  const Ipv6Header ip = make_ipv6_header(path, packet_size);
  return seal(frame, envelope, EthernetHeader::kIpv6, ip, packet_size);
}

uint16_t source_port_for(const Path& path, Qpn destination) noexcept {
  const uint32_t entropy =
      path.flow_label == Be24(0) ? destination.value() : path.flow_label.value();
  return static_cast<uint16_t>(0xc000 | (entropy ^ entropy >> 14));
}

}  // namespace softrnic::wire
