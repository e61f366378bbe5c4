#include "tools/capture/writer.h"

#include "dataplane/wire/frame.h"
#include "dataplane/wire/tcp_header.h"

namespace softrnic::tools {
namespace {

using link::CaptureRecord;
using wire::Be16;
using wire::Be32;
using wire::TcpHeader;

constexpr int kSnapLength = 66'000;

wire::MacAddress mac_for(const wire::Gid& ip) {
  if (ip.is_multicast()) return multicast_mac(ip);
  const auto [a, b, c, d] = ip.ipv4();
  return {0x02, 0, a, b, c, d};
}

CaptureRecord reversed(CaptureRecord record) {
  record.path = record.path.reversed();
  std::swap(record.source_port, record.destination_port);
  return record;
}

auto key_of(const CaptureRecord& record) {
  return std::tuple(record.path.source, record.source_port, record.path.destination,
                    record.destination_port);
}

uint64_t sum_of_words(ConstBytes bytes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    sum += std::to_integer<uint64_t>(bytes[i]) << (i % 2 == 0 ? 8 : 0);
  return sum;
}

// The ffff in a mapped address adds nothing to a sum of this kind, so GIDs serve for IPv4 too.
Be16 tcp_checksum(const wire::Path& path, ConstBytes segment) {
  uint64_t sum = sum_of_words(bytes_of(path.source)) + sum_of_words(bytes_of(path.destination)) +
                 wire::kTcpProtocol + segment.size() + sum_of_words(segment);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return Be16(static_cast<uint16_t>(~sum));
}

std::byte* write_ip_header(std::byte* out, const wire::Path& path, size_t segment_size) {
  if (!path.source.is_ipv4()) {
    wire::Ipv6Header ip = make_ipv6_header(path, 0);
    ip.payload_length = Be16(segment_size);
    ip.next_header = wire::kTcpProtocol;
    return store(out, ip);
  }
  wire::Ipv4Header ip = make_ipv4_header(path, 0, 0, wire::IpChecksum::kOffloaded);
  ip.total_length = Be16(sizeof ip + segment_size);
  ip.protocol = wire::kTcpProtocol;
  ip.checksum = internet_checksum(ip);
  return store(out, ip);
}

}  // namespace

CaptureWriter::CaptureWriter(Fd file)
    : handle_(pcap_open_dead(DLT_EN10MB, kSnapLength), pcap_close),
      // NOLINTNEXTLINE(clang-analyzer-unix.Stream): libpcap closes it.
      file_(pcap_dump_fopen(handle_.get(), ::fdopen(file.release(), "wb")), pcap_dump_close),
      frame_(kSnapLength) {
  if (!file_) fail(EIO, "cannot write a capture: {}", pcap_geterr(handle_.get()));
}

void CaptureWriter::add(const CaptureRecord& record, ConstBytes bytes) {
  if (record.kind != CaptureRecord::Kind::kPacket) return add_stream_bytes(record, bytes);
  if (bytes.size() < sizeof(wire::Bth)) return;
  wire::Path path = record.path;
  // On the loopback, GIDs of two IP versions can talk. Only a GRH has room for that.
  if (path.source.is_ipv4() != path.destination.is_ipv4()) path.version = wire::RoceVersion::kV1;
  std::ranges::copy(bytes, &frame_[frame_headroom(path)]);
  const wire::Envelope envelope{mac_for(path.source),
                                mac_for(path.destination),
                                path,
                                {source_port_for(path, wire::peek_destination(bytes))}};
  dump(record, seal_frame(frame_.data(), envelope, bytes.size()));
}

// The initiator speaks first, so the first bytes of a connection show who sent the SYN.
void CaptureWriter::add_stream_bytes(const CaptureRecord& record, ConstBytes bytes) {
  const bool is_sent = record.kind == CaptureRecord::Kind::kStreamSent;
  if (!flows_.contains(key_of(record))) {
    add_segment(record, TcpHeader::kSyn, {});
    add_segment(reversed(record), TcpHeader::kSyn | TcpHeader::kAck, {});
    add_segment(record, TcpHeader::kAck, {});
  }
  Flow& flow = flows_[key_of(record)];
  flow.has_sender |= is_sent;
  if (is_sent != flow.has_sender) return;
  add_segment(record, TcpHeader::kAck, bytes);
}

void CaptureWriter::add_segment(const CaptureRecord& record, uint8_t flags, ConstBytes payload) {
  const wire::Path& path = record.path;
  Flow& flow = flows_[key_of(record)];
  const TcpHeader header{.source_port = Be16(record.source_port),
                         .destination_port = Be16(record.destination_port),
                         .sequence = Be32(flow.sequence),
                         .acknowledged = Be32(flows_[key_of(reversed(record))].sequence),
                         .flags = flags};
  flow.sequence += payload.size() + ((flags & TcpHeader::kSyn) != 0 ? 1 : 0);
  const Be16 type =
      path.source.is_ipv4() ? wire::EthernetHeader::kIpv4 : wire::EthernetHeader::kIpv6;
  std::byte* out = store(
      frame_.data(), wire::EthernetHeader{mac_for(path.destination), mac_for(path.source), type});
  const size_t size = sizeof header + payload.size();
  out = write_ip_header(out, path, size);
  std::ranges::copy(payload, store(out, header));
  store(out + offsetof(TcpHeader, checksum), tcp_checksum(path, {out, size}));
  dump(record, out + size - frame_.data());
}

void CaptureWriter::dump(const CaptureRecord& record, size_t size) {
  const auto time = record.time.time_since_epoch();
  const auto length = static_cast<bpf_u_int32>(size);
  const pcap_pkthdr header{{time / 1s, time % 1s / 1us}, length, length};
  pcap_dump(reinterpret_cast<u_char*>(file_.get()), &header,
            reinterpret_cast<const u_char*>(frame_.data()));
}

void CaptureWriter::flush() {
  const bool has_failed =
      pcap_dump_flush(file_.get()) != 0 || std::ferror(pcap_dump_file(file_.get())) != 0;
  check(has_failed ? -1 : 0, "write the capture");
}

}  // namespace softrnic::tools
