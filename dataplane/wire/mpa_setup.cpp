#include "dataplane/wire/mpa_setup.h"

#include <algorithm>

#include "base/error.h"
#include "dataplane/wire/mpa.h"

namespace softrnic::wire {
namespace {

using Key = std::array<char, 16>;

struct Header {
  static constexpr uint8_t kMarkers = 0x80;
  static constexpr uint8_t kCrc = 0x40;
  static constexpr uint8_t kRejects = 0x20;
  static constexpr uint8_t kEnhanced = 0x10;

  Key key;
  uint8_t flags;
  uint8_t revision;
  Be16 private_size;
};

// It comes first in the private data (RFC 6581, 9).
struct Enhancement {
  static constexpr uint16_t kPeerToPeer = 0x8000;  // With the IRD.
  static constexpr uint16_t kSendRtr = 0x4000;
  static constexpr uint16_t kWriteRtr = 0x8000;  // With the ORD.
  static constexpr uint16_t kReadRtr = 0x4000;

  Be16 ird;
  Be16 ord;
};

constexpr size_t kMaxPrivateSize = kMaxMpaPrivateData + sizeof(Enhancement);
constexpr uint16_t kUnstated = ReadDepths::kUnstated;

constexpr unsigned flag(bool is_set, unsigned bits) { return is_set ? bits : 0; }
constexpr uint8_t bit(Rtr kind) { return 1U << static_cast<unsigned>(kind); }

ConstBytes key_of(MpaFrameKind kind) {
  const char* text = kind == MpaFrameKind::kRequest ? "MPA ID Req Frame" : "MPA ID Rep Frame";
  return std::as_bytes(std::span(text, sizeof(Key)));
}

bool begins_like(MpaFrameKind kind, ConstBytes bytes) {
  const size_t size = std::min(bytes.size(), sizeof(Key));
  return std::ranges::equal(bytes.first(size), key_of(kind).first(size));
}

void read_enhancement(const Enhancement& words, MpaFrame& frame) {
  const uint16_t ird = words.ird.value();
  const uint16_t ord = words.ord.value();
  frame.depths = {static_cast<uint16_t>(ird & kUnstated), static_cast<uint16_t>(ord & kUnstated)};
  frame.is_peer_to_peer = (ird & Enhancement::kPeerToPeer) != 0;
  if (!frame.is_peer_to_peer) return;
  frame.rtr_kinds = flag((ird & Enhancement::kSendRtr) != 0, bit(Rtr::kSend)) |
                    flag((ord & Enhancement::kWriteRtr) != 0, bit(Rtr::kWrite)) |
                    flag((ord & Enhancement::kReadRtr) != 0, bit(Rtr::kRead));
}

Enhancement enhancement_of(const MpaFrame& frame) {
  return {Be16(std::min(frame.depths.inbound, kUnstated) |
               flag(frame.is_peer_to_peer, Enhancement::kPeerToPeer) |
               flag(frame.offers(Rtr::kSend), Enhancement::kSendRtr)),
          Be16(std::min(frame.depths.outbound, kUnstated) |
               flag(frame.offers(Rtr::kWrite), Enhancement::kWriteRtr) |
               flag(frame.offers(Rtr::kRead), Enhancement::kReadRtr))};
}

Result<MpaFrame, MpaError> parse(MpaFrameKind kind, ConstBytes bytes) {
  const auto missing = missing_mpa_bytes(kind, bytes);
  if (!missing) return missing.error();
  if (*missing > 0) return MpaError::kBadLength;
  const auto header = load<Header>(bytes.data());
  if (header.revision != 1 && header.revision != 2) return MpaError::kUnsupportedRevision;
  MpaFrame frame{.kind = kind,
                 .revision = header.revision,
                 .markers = (header.flags & Header::kMarkers) != 0,
                 .crc = (header.flags & Header::kCrc) != 0,
                 .rejects = kind == MpaFrameKind::kReply && (header.flags & Header::kRejects) != 0,
                 .is_enhanced = header.revision == 2 && (header.flags & Header::kEnhanced) != 0};
  ConstBytes data = bytes.subspan(sizeof header);
  if (frame.is_enhanced) {
    if (data.size() < sizeof(Enhancement)) return MpaError::kBadLength;
    read_enhancement(load<Enhancement>(data.data()), frame);
    data = data.subspan(sizeof(Enhancement));
  }
  frame.private_data.assign(data.begin(), data.end());
  return frame;
}

MpaFrame make_frame(MpaFrameKind kind, uint8_t revision, bool is_enhanced, ConstBytes data) {
  const size_t room = is_enhanced ? kMaxMpaPrivateData : kMaxPrivateSize;
  if (data.size() > room) fail(EINVAL, "an MPA frame holds at most {} private bytes", room);
  return {.kind = kind,
          .revision = revision,
          .is_enhanced = is_enhanced,
          .private_data = {data.begin(), data.end()}};
}

// We can send and take all three.
Rtr choose_rtr(const MpaFrame& frame, Rtr preferred) {
  for (const Rtr kind : {preferred, Rtr::kWrite, Rtr::kRead, Rtr::kSend}) {
    if (frame.offers(kind)) return kind;
  }
  return Rtr::kNone;
}

MpaTerms agree(const MpaSettings& settings, ReadDepths depths, const MpaFrame& peer) {
  return {.is_initiator = peer.kind == MpaFrameKind::kReply,
          .revision = peer.revision,
          .crc = settings.crc || peer.crc,
          .sends_markers = peer.markers,
          .receives_markers = settings.markers,
          .rtr = choose_rtr(peer, settings.rtr),
          .depths = {depths.inbound, std::min(depths.outbound, peer.depths.inbound)}};
}

}  // namespace

std::vector<std::byte> MpaFrame::encode() const {
  const size_t private_size = private_data.size() + (is_enhanced ? sizeof(Enhancement) : 0);
  const uint8_t flags = flag(markers, Header::kMarkers) | flag(crc, Header::kCrc) |
                        flag(rejects, Header::kRejects) | flag(is_enhanced, Header::kEnhanced);
  std::vector<std::byte> bytes(sizeof(Header) + private_size);
  std::byte* end = store(bytes.data(), Header{load<Key>(key_of(kind).data()), flags, revision,
                                              Be16(static_cast<uint16_t>(private_size))});
  if (is_enhanced) end = store(end, enhancement_of(*this));
  std::ranges::copy(private_data, end);
  return bytes;
}

std::string_view describe(MpaError error) noexcept {
  switch (error) {
    case MpaError::kNotMpa: break;
    case MpaError::kWrongRole: return "both sides took the same MPA role";
    case MpaError::kBadLength: return "the MPA frame has a wrong length of private data";
    case MpaError::kUnsupportedRevision: return "the peer's MPA revision is not ours: see mpa=";
    case MpaError::kRejected: return "the peer rejected the connection";
    case MpaError::kInsufficientIrd: return "the peer wants more READs in flight than we can serve";
    case MpaError::kNoMatchingRtr:
      return "the peer names no ready-to-receive message: try rtr=none";
  }
  return "the stream is not MPA: the peer is not an iWARP device";
}

Result<size_t, MpaError> missing_mpa_bytes(MpaFrameKind kind, ConstBytes so_far) noexcept {
  if (!begins_like(kind, so_far)) {
    const bool is_mpa =
        begins_like(MpaFrameKind::kRequest, so_far) || begins_like(MpaFrameKind::kReply, so_far);
    return is_mpa ? MpaError::kWrongRole : MpaError::kNotMpa;
  }
  if (so_far.size() < sizeof(Header)) return sizeof(Header) - so_far.size();
  const size_t private_size = load<Header>(so_far.data()).private_size.value();
  const size_t size = sizeof(Header) + private_size;
  if (private_size > kMaxPrivateSize || so_far.size() > size) return MpaError::kBadLength;
  return size - so_far.size();
}

MpaFrame make_mpa_request(const MpaSettings& settings, ReadDepths depths, ConstBytes private_data) {
  MpaFrame request =
      make_frame(MpaFrameKind::kRequest, settings.revision, settings.revision > 1, private_data);
  request.markers = settings.markers;
  request.crc = settings.crc;
  if (!request.is_enhanced) return request;
  request.depths = depths;
  request.is_peer_to_peer = settings.rtr != Rtr::kNone;
  // Some RNICs take only a Read. A Read or a Send is offered alone, since most would pick a Write.
  request.rtr_kinds = flag(request.is_peer_to_peer, bit(settings.rtr)) |
                      flag(settings.rtr == Rtr::kWrite, bit(Rtr::kRead));
  return request;
}

Result<MpaFrame, MpaError> parse_mpa_request(ConstBytes bytes, const MpaSettings& settings) {
  auto request = parse(MpaFrameKind::kRequest, bytes);
  if (request && request->revision > settings.revision) return MpaError::kUnsupportedRevision;
  return request;
}

// RFC 6581, 10
std::optional<MpaSettings> mpa_fallback(const MpaSettings& tried) noexcept {
  if (tried.revision == 1) return std::nullopt;
  return MpaSettings{.revision = 1, .crc = tried.crc, .markers = tried.markers, .rtr = Rtr::kNone};
}

// RFC 6581, 9.1 and 9.2. The initiator alone decides whether the stream is peer-to-peer.
MpaAcceptance accept_mpa_request(const MpaFrame& request, const MpaSettings& settings,
                                 ReadDepths depths, ConstBytes private_data) {
  MpaTerms terms = agree(settings, depths, request);
  if (request.is_peer_to_peer && terms.rtr == Rtr::kNone) terms.rtr = Rtr::kWrite;
  if (terms.rtr == Rtr::kRead) terms.depths.inbound = std::max<uint16_t>(depths.inbound, 1);

  MpaFrame reply =
      make_frame(MpaFrameKind::kReply, request.revision, request.is_enhanced, private_data);
  reply.markers = settings.markers;
  reply.crc = terms.crc;
  reply.is_peer_to_peer = request.is_peer_to_peer;
  reply.rtr_kinds = flag(reply.is_peer_to_peer, bit(terms.rtr));
  if (request.depths.outbound != kUnstated) reply.depths.inbound = terms.depths.inbound;
  if (request.depths.inbound != kUnstated) reply.depths.outbound = terms.depths.outbound;
  return {std::move(reply), terms};
}

MpaFrame reject_mpa_request(const MpaFrame& request, ConstBytes private_data) {
  MpaFrame reply = accept_mpa_request(request, {.crc = false}, {}, private_data).reply;
  reply.rejects = true;
  return reply;
}

Result<MpaFrame, MpaError> parse_mpa_reply(ConstBytes bytes) {
  return parse(MpaFrameKind::kReply, bytes);
}

// Some responders of revision 1 answer an enhanced request in their own format, which will do.
Result<MpaTerms, MpaError> conclude_mpa(const MpaSettings& settings, ReadDepths depths,
                                        const MpaFrame& reply, uint16_t most_inbound) noexcept {
  if (reply.rejects) return MpaError::kRejected;
  if (reply.is_enhanced && settings.revision == 1) return MpaError::kUnsupportedRevision;
  MpaTerms terms = agree(settings, depths, reply);
  if (reply.is_peer_to_peer && terms.rtr == Rtr::kNone) return MpaError::kNoMatchingRtr;
  if (reply.depths.outbound != kUnstated) {
    if (reply.depths.outbound > most_inbound) return MpaError::kInsufficientIrd;
    terms.depths.inbound = std::max(depths.inbound, reply.depths.outbound);
  }
  return terms;
}

std::vector<std::byte> make_mpa_farewell(const MpaSettings& settings, const MpaFrame& reply,
                                         MpaError error) {
  if (error != MpaError::kInsufficientIrd && error != MpaError::kNoMatchingRtr) return {};
  const Cause cause =
      error == MpaError::kInsufficientIrd ? Cause::kInsufficientIrd : Cause::kNoMatchingRtr;
  Framing framing(settings.crc || reply.crc, reply.markers);
  std::vector<std::byte> fpdu(framing.fpdu_size(kMaxTerminateSize));
  fpdu.resize(framing.seal(fpdu.data(), write_terminate(&fpdu[kUlpduOffset], cause, {})));
  return fpdu;
}

}  // namespace softrnic::wire
