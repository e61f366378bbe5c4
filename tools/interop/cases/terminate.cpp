// The Terminate that each error must bring (RFC 5040, 4.8; RFC 5041, 7.2; RFC 5044, 8).

#include "tools/interop/case.h"
#include "tools/interop/stream.h"
#include "tools/ladder/labels.h"

namespace softrnic::interop {
namespace {

using wire::Cause;

// The first of the causes is the plain reading of the RFCs, and they allow the others.
void add_error(Cases& cases, std::string_view name, std::string_view error,
               const std::vector<Cause>& causes, Ulpdu (*make)(Peer&, Stream&)) {
  const std::string rule =
      fmt::format("{} brings a Terminate with {}", error, ladder::name_of(causes.front()));
  cases.add(name, rule, [=](Peer& peer) {
    Stream stream(peer);
    stream.connect();
    stream.send(make(peer, stream));
    stream.expect_terminate(causes);
    peer.expect_memory();
  });
}

Ulpdu write_at(Remote target) {
  return Ulpdu::of(Stream::tagged(wire::RdmapOpcode::kWrite, target, Data(16)));
}

// Its data is what the receive holds already, since an RNIC may place it before it sees the error.
Ulpdu send_of(Peer& peer, Stream& stream, size_t size) {
  return Ulpdu::of(stream.untagged(wire::RdmapOpcode::kSend, peer.memory(size)));
}

Ulpdu spoilt_send(Peer& peer, Stream& stream, size_t offset, uint8_t value) {
  peer.post_receive(16);
  Ulpdu ulpdu = send_of(peer, stream, 16);
  ulpdu.bytes[offset] = std::byte{value};
  return ulpdu;
}

void add_protection_errors(Cases& cases) {
  using enum Cause;
  add_error(cases, "write-wrong-stag", "A Write with a deregistered STag", {kTaggedInvalidStag},
            [](Peer& peer, Stream&) { return write_at(peer.stale); });
  add_error(cases, "write-foreign-stag", "A Write with an STag of another PD",
            {kTaggedForeignStag, kTaggedInvalidStag},
            [](Peer& peer, Stream&) { return write_at(peer.foreign); });
  add_error(cases, "write-bounds", "A Write that starts at the end of its region",
            {kTaggedOutOfBounds},
            [](Peer& peer, Stream&) { return write_at(peer.buffer + kRegionSize); });
  add_error(cases, "write-access", "A Write with an STag for reading",
            {kTaggedInvalidStag, kNoAccessRight},
            [](Peer& peer, Stream&) { return write_at(peer.read_only); });
  add_error(cases, "read-wrong-stag", "A Read with a deregistered STag", {kInvalidStag},
            [](Peer& peer, Stream& stream) { return stream.read_request(peer.stale, 16); });
  add_error(cases, "read-bounds", "A Read that ends one byte past its region", {kOutOfBounds},
            [](Peer& peer, Stream& stream) {
              return stream.read_request(peer.buffer + (kRegionSize - 15), 16);
            });
  add_error(cases, "read-access", "A Read with an STag for writing", {kNoAccessRight},
            [](Peer& peer, Stream& stream) { return stream.read_request(peer.write_only, 16); });
}

void add_protocol_errors(Cases& cases) {
  using enum Cause;
  using Header = wire::UntaggedHeader;
  add_error(cases, "no-receive", "A Send with no receive", {kNoBuffer, kInvalidMsn},
            [](Peer& peer, Stream& stream) { return send_of(peer, stream, 16); });
  add_error(cases, "send-too-long", "A Send that is longer than its receive", {kTooLong},
            [](Peer& peer, Stream& stream) {
              peer.post_receive(100);
              return send_of(peer, stream, 200);
            });
  add_error(cases, "wrong-msn", "A Send with an MSN far ahead", {kInvalidMsn, kNoBuffer},
            [](Peer& peer, Stream& stream) {
              return spoilt_send(peer, stream, offsetof(Header, msn), 1);
            });
  add_error(cases, "wrong-queue", "A Send for a queue that does not exist", {kInvalidQueue},
            [](Peer& peer, Stream& stream) {
              return spoilt_send(peer, stream, offsetof(Header, queue) + 3, 9);
            });
  add_error(cases, "ddp-version", "A segment of DDP version 2", {kUntaggedBadVersion},
            [](Peer& peer, Stream& stream) {
              return spoilt_send(peer, stream, offsetof(Header, ddp_control), 0x42);
            });
  add_error(cases, "rdmap-version", "A message of RDMAP version 2", {kBadRdmapVersion},
            [](Peer& peer, Stream& stream) {
              return spoilt_send(peer, stream, offsetof(Header, rdmap_control), 0x83);
            });
  add_error(cases, "unknown-opcode", "A reserved opcode", {kUnexpectedOpcode},
            [](Peer& peer, Stream& stream) {
              return spoilt_send(peer, stream, offsetof(Header, rdmap_control), 0x4f);
            });
}

}  // namespace

void add_terminate_cases(Cases& cases) {
  cases.begin_group("terminate", Transport::kIwarp);
  add_protection_errors(cases);
  add_protocol_errors(cases);
  cases.add("bad-crc",
            "An FPDU with a bad CRC brings a Terminate with " + ladder::name_of(Cause::kBadCrc),
            [](Peer& peer) {
              Stream stream(peer);
              stream.connect();
              peer.post_receive(16);
              Data fpdu = stream.seal(send_of(peer, stream, 16));
              fpdu.back() = ~fpdu.back();
              stream.send_bytes(fpdu, "a Send with a bad CRC");
              stream.expect_terminate({Cause::kBadCrc});
            });
  cases.add("received", "A Terminate ends the connection, and is not answered with another",
            [](Peer& peer) {
              Stream stream(peer);
              stream.connect();
              stream.send(stream.untagged(wire::RdmapOpcode::kTerminate, bytes_of(wire::Be32(0))));
              stream.expect_end();
            });
}

}  // namespace softrnic::interop
