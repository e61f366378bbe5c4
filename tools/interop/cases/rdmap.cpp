// iWARP's operations (RFC 5040, RFC 5041 and RFC 7306).

#include "tools/interop/case.h"
#include "tools/interop/stream.h"

namespace softrnic::interop {
namespace {

using Opcode = wire::RdmapOpcode;

// Calls `step` for each size around that of the tester's segments.
void add_at_each_size(Cases& cases, std::string_view name, std::string rule,
                      void (*step)(Peer&, Stream&, size_t)) {
  cases.add(name, std::move(rule), [step](Peer& peer) {
    Stream stream(peer);
    stream.connect();
    for (const size_t size : sizes_around(1000)) step(peer, stream, size);
    step(peer, stream, 10'001);
  });
}

// A Write brings no completion, but a Send after it does.
void wait_for_placement(Peer& peer, Stream& stream) {
  peer.post_receive(1);
  stream.send(stream.untagged(Opcode::kSend, {}));
  peer.expect_completion();
}

void add_incoming_cases(Cases& cases) {
  add_at_each_size(cases, "takes-send", "A Send of any size fills a receive, without its padding",
                   [](Peer& peer, Stream& stream, size_t size) {
                     const Data data = peer.random_bytes(size);
                     peer.post_receive(size + 8);
                     stream.send(stream.untagged(Opcode::kSend, data));
                     peer.expect_received(data);
                   });
  add_at_each_size(cases, "takes-write",
                   "A Write of any size is placed before a later Send completes",
                   [](Peer& peer, Stream& stream, size_t size) {
                     const Data data = peer.random_bytes(size);
                     stream.send(Stream::tagged(Opcode::kWrite, peer.buffer + 5, data));
                     wait_for_placement(peer, stream);
                     peer.expect_memory(data, 5);
                   });
  add_at_each_size(cases, "answers-read",
                   "A Read Response goes to the STag and offset that its request names",
                   [](Peer& peer, Stream& stream, size_t size) {
                     stream.send(stream.read_request(peer.buffer + 5, size));
                     expect_equal("a Read Response", peer.memory(size, 5),
                                  stream.expect_message(Opcode::kReadResponse, kTesterMemory));
                   });
  cases.add("answers-atomic", "An Atomic Response has its request's id and the old word",
            [](Peer& peer) {
              Stream stream(peer);
              peer.require_atomics();
              stream.connect();
              const wire::AtomicRequest request{.id = wire::Be32(77),
                                                .stag = wire::Be32(peer.buffer.key),
                                                .offset = wire::Be64(peer.buffer.address),
                                                .add_or_swap = wire::Be64(5),
                                                .compare_mask = wire::Be64(UINT64_MAX)};
              stream.send(stream.untagged(Opcode::kAtomicRequest, bytes_of(request)));
              const auto response =
                  load_prefix<wire::AtomicResponse>(stream.expect_message(Opcode::kAtomicResponse));
              expect_equal("the request's id", 77, response.id.value());
              peer.expect_word(peer.expect_original(response.original.value()) + 5);
            });
}

void add_outgoing_cases(Cases& cases) {
  add_at_each_size(cases, "sends", "The segments of a Send have one MSN and rising offsets",
                   [](Peer& peer, Stream& stream, size_t size) {
                     peer.post({.length = size});
                     expect_equal("a Send", peer.memory(size),
                                  stream.expect_message(Opcode::kSend));
                     peer.expect_completion();
                   });
  add_at_each_size(cases, "writes", "Each segment of a Write has the STag and its own offset",
                   [](Peer& peer, Stream& stream, size_t size) {
                     peer.post({.opcode = IBV_WR_RDMA_WRITE, .length = size});
                     expect_equal("a Write", peer.memory(size),
                                  stream.expect_message(Opcode::kWrite, kTesterMemory));
                     peer.expect_completion();
                   });
  add_at_each_size(
      cases, "reads", "A Read Request names its source and its sink, where the response is placed",
      [](Peer& peer, Stream& stream, size_t size) {
        if (size == 0) return;  // Without a buffer it has no sink, and RNICs refuse to post it.
        peer.post({.opcode = IBV_WR_RDMA_READ, .length = size});
        const auto request =
            load_prefix<wire::ReadRequest>(stream.expect_message(Opcode::kReadRequest));
        expect_equal("a Read Request of length", size, request.size.value());
        expect_equal("the source's STag", kTesterMemory.key, request.source_stag.value());
        expect_equal("the source's offset", kTesterMemory.address, request.source_offset.value());
        const Data data = peer.random_bytes(size);
        stream.send(Stream::tagged(Opcode::kReadResponse,
                                   {request.sink_offset.value(), request.sink_stag.value()}, data));
        peer.expect_completion();
        peer.expect_memory(data);
      });
  cases.add("solicited", "A solicited Send has an opcode of its own", [](Peer& peer) {
    Stream stream(peer);
    stream.connect();
    peer.post({.length = 8, .flags = IBV_SEND_SOLICITED});
    expect_equal("a Send", peer.memory(8), stream.expect_message(Opcode::kSendSolicited));
  });
  cases.add("closes", "A program's disconnect ends the TCP connection, without a Terminate",
            [](Peer& peer) {
              Stream stream(peer);
              stream.connect();
              peer.disconnect();
              stream.expect_end();
            });
  cases.add("is-closed", "The end of the TCP connection is reported to the program",
            [](Peer& peer) {
              Stream stream(peer);
              stream.connect();
              stream.close();
              peer.expect_event(RDMA_CM_EVENT_DISCONNECTED);
            });
}

}  // namespace

void add_rdmap_cases(Cases& cases) {
  cases.begin_group("rdmap", Transport::kIwarp);
  add_incoming_cases(cases);
  add_outgoing_cases(cases);
}

}  // namespace softrnic::interop
