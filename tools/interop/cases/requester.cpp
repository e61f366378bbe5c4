// RoCE, with the peer's requests and the tester's responses.

#include "tools/interop/case.h"
#include "tools/interop/qp.h"
#include "tools/ladder/labels.h"

namespace softrnic::interop {
namespace {

constexpr uint8_t kShortTimeout = 15;  // 134 ms

// Has the peer post it, and returns the packets that should come of that.
Burst post(Peer& peer, Qp& qp, const WorkRequest& request) {
  peer.post(request);
  const ConstBytes data = peer.memory(request.length, request.offset);
  switch (request.opcode) {
    case IBV_WR_SEND: return qp.theirs.send(data);
    case IBV_WR_SEND_WITH_IMM: return qp.theirs.send(data, request.immediate);
    case IBV_WR_RDMA_WRITE: return qp.theirs.write(kTesterMemory, data);
    case IBV_WR_RDMA_WRITE_WITH_IMM: return qp.theirs.write(kTesterMemory, data, request.immediate);
    case IBV_WR_RDMA_READ: return {qp.theirs.read(kTesterMemory, request.length)};
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return {qp.theirs.fetch_add(kTesterMemory, request.compare_add)};
    default: return {qp.theirs.compare_swap(kTesterMemory, request.compare_add, request.swap)};
  }
}

Burst post_and_expect(Peer& peer, Qp& qp, const WorkRequest& request) {
  Burst packets = post(peer, qp, request);
  qp.expect(packets);
  return packets;
}

void complete(Peer& peer, Qp& qp, const Packet& last) {
  qp.send(qp.ours.acknowledge(last));
  peer.expect_completion();
}

void complete_read(Peer& peer, Qp& qp, const Packet& request) {
  const Data data = peer.random_bytes(request.reth.length.value());
  qp.send(qp.ours.read_response(request, data));
  peer.expect_completion();
  peer.expect_memory(data);
}

void requests_each_size(Peer& peer, ibv_wr_opcode opcode, const QpOptions& options = {}) {
  Qp qp(peer, options);
  for (const size_t size : sizes_around(qp.mtu)) {
    if (options.type == IBV_QPT_UD && size > qp.mtu) break;
    const Packet last =
        post_and_expect(peer, qp, {.opcode = opcode, .length = size, .immediate = kImmediate})
            .back();
    if (opcode == IBV_WR_RDMA_READ) {
      complete_read(peer, qp, last);
    } else if (options.type == IBV_QPT_RC) {
      complete(peer, qp, last);
    } else {
      peer.expect_completion();
    }
  }
}

void requests_atomic(Peer& peer, ibv_wr_opcode opcode) {
  constexpr uint64_t kOriginal = 0x0102'0304'0506'0708;
  Qp qp(peer);
  peer.require_atomics();
  const Burst request = post_and_expect(
      peer, qp, {.opcode = opcode, .length = 8, .compare_add = 0x11'2233'4455, .swap = 0x66'7788});
  qp.send(qp.ours.atomic_response(request.front(), kOriginal));
  peer.expect_completion();
  peer.expect_word(kOriginal);
}

void add_requester_operations(Cases& cases) {
  const auto add = [&](std::string_view name, std::string rule, ibv_wr_opcode opcode,
                       QpOptions options = {}) {
    cases.add(name, std::move(rule),
              [=](Peer& peer) { requests_each_size(peer, opcode, options); });
  };
  add("send", "A SEND goes in packets of the MTU, and the last is padded to four bytes",
      IBV_WR_SEND);
  add("send-immediate", "Immediate data goes in the last packet of a SEND", IBV_WR_SEND_WITH_IMM);
  add("write", "The first packet of a WRITE names its address, key and whole length",
      IBV_WR_RDMA_WRITE);
  add("write-immediate", "Immediate data goes in the last packet of a WRITE",
      IBV_WR_RDMA_WRITE_WITH_IMM);
  add("read", "A READ takes one PSN for each packet of its response, and places that",
      IBV_WR_RDMA_READ);
  add("uc-send", "A UC SEND completes without an ACK", IBV_WR_SEND, {.type = IBV_QPT_UC});
  add("uc-write", "A UC WRITE completes without an ACK", IBV_WR_RDMA_WRITE, {.type = IBV_QPT_UC});
  add("ud-send", "A datagram names its Q_Key and its source QP", IBV_WR_SEND_WITH_IMM,
      {.type = IBV_QPT_UD});
  add("roce-v1", "A QP with a RoCE v1 GID sends behind a GRH", IBV_WR_SEND,
      {.version = wire::RoceVersion::kV1});
  add("psn-wrap", "PSNs go on from 0xffffff to 0 inside a message", IBV_WR_SEND,
      {.first_psn = wire::Psn(0xff'ffff - 9)});
  cases.add("fetch-add", "A fetch and add carries its addend, and stores the answer",
            [](Peer& peer) { requests_atomic(peer, IBV_WR_ATOMIC_FETCH_AND_ADD); });
  cases.add("compare-swap", "A compare and swap carries both operands, and stores the answer",
            [](Peer& peer) { requests_atomic(peer, IBV_WR_ATOMIC_CMP_AND_SWP); });
  cases.add("solicited", "The solicited bit is set in the last packet only", [](Peer& peer) {
    Qp qp(peer);
    Burst message = post(peer, qp, {.length = 2 * qp.mtu, .flags = IBV_SEND_SOLICITED});
    message.back().bth.se_m_pad_tver |= wire::Bth::kSolicited;
    qp.expect(message);
  });
}

void add_requester_ordering(Cases& cases) {
  cases.add("coalesced-ack",
            "No request completes before an ACK, and one ACK completes all before it",
            [](Peer& peer) {
              Qp qp(peer);
              Burst last;
              for (int i = 0; i < 3; ++i)
                last = post_and_expect(peer, qp, {.opcode = IBV_WR_RDMA_WRITE, .length = 8});
              peer.expect_no_completion();
              qp.send(qp.ours.acknowledge(last.back()));
              for (int i = 0; i < 3; ++i) peer.expect_completion();
            });
  cases.add("read-depth", "No more READs are in flight than the QP's depth", [](Peer& peer) {
    Qp qp(peer, {.depth = 1});
    const Burst first = post_and_expect(peer, qp, {.opcode = IBV_WR_RDMA_READ, .length = 8});
    const Burst second = post(peer, qp, {.opcode = IBV_WR_RDMA_READ, .length = 8});
    qp.expect_silence();
    complete_read(peer, qp, first.front());
    qp.expect(second);
  });
  cases.add("fence", "A fenced request waits for the READs before it", [](Peer& peer) {
    Qp qp(peer);
    const Burst read = post_and_expect(peer, qp, {.opcode = IBV_WR_RDMA_READ, .length = 8});
    const Burst fenced = post(peer, qp, {.length = 8, .offset = 64, .flags = IBV_SEND_FENCE});
    qp.expect_silence();
    complete_read(peer, qp, read.front());
    qp.expect(fenced);
  });
  cases.add("bad-icrc", "An ACK with a bad ICRC completes nothing", [](Peer& peer) {
    Qp qp(peer);
    const Packet request = post_and_expect(peer, qp, {.length = 8}).front();
    Packet corrupt = qp.ours.acknowledge(request);
    corrupt.has_bad_icrc = true;
    qp.send(corrupt);
    peer.expect_no_completion();
    complete(peer, qp, request);
  });
  cases.add("cnp", "A CNP may slow a connection, and does not disturb it", [](Peer& peer) {
    Qp qp(peer, {.version = wire::RoceVersion::kV2});
    for (int round = 0; round < 3; ++round) {
      const Burst message =
          post_and_expect(peer, qp, {.opcode = IBV_WR_RDMA_WRITE, .length = 4 * qp.mtu});
      qp.send(qp.ours.congestion_notice());
      complete(peer, qp, message.back());
    }
  });
}

void recovers_from_nak(Peer& peer, size_t lost) {
  Qp qp(peer);
  const Burst message = post(peer, qp, {.opcode = IBV_WR_RDMA_WRITE, .length = 3 * qp.mtu});
  for (size_t i = 0; i < message.size(); ++i) {
    qp.expect(message[i]);
    if (i == lost) peer.timeline.mark_lost();
  }
  qp.send(qp.ours.nak(message[lost], wire::NakCode::kSequenceError));
  qp.expect(std::span(message).subspan(lost));
  complete(peer, qp, message.back());
}

void add_requester_losses(Cases& cases) {
  cases.add("lost-first", "After a NAK for its first packet, a message is sent again",
            [](Peer& peer) { recovers_from_nak(peer, 0); });
  cases.add("lost-middle", "After a NAK for a middle packet, a message is sent again from there",
            [](Peer& peer) { recovers_from_nak(peer, 1); });
  cases.add("lost-last", "A last packet that is not acknowledged is sent again", [](Peer& peer) {
    Qp qp(peer, {.timeout = kShortTimeout});
    const Burst message = post_and_expect(peer, qp, {.length = 3 * qp.mtu});
    peer.timeline.mark_lost();
    qp.expect(message.back());
    complete(peer, qp, message.back());
  });
  cases.add("lost-ack", "A request whose ACK is lost is sent again, and completes once",
            [](Peer& peer) {
              Qp qp(peer, {.timeout = kShortTimeout});
              const Packet request = post_and_expect(peer, qp, {.length = 8}).front();
              qp.lose(qp.ours.acknowledge(request));
              qp.expect(request);
              qp.send(qp.ours.acknowledge(request));
              complete(peer, qp, request);
              peer.expect_no_completion();
            });
  cases.add(
      "lost-read-response", "After a gap in a READ's response, the rest is asked for again",
      [](Peer& peer) {
        Qp qp(peer, {.timeout = 17});
        const Packet request =
            post_and_expect(peer, qp, {.opcode = IBV_WR_RDMA_READ, .length = 3 * qp.mtu}).front();
        const Data data = peer.random_bytes(3 * qp.mtu);
        const Burst response = qp.ours.read_response(request, data);
        qp.send(response[0]);
        qp.lose(response[1]);
        qp.send(response[2]);
        const auto again = qp.next(peer.site.timeout());
        const size_t done = again && again->psn() == request.psn() ? 0 : 1;  // It may start over.
        const Packet rest = Sender(wire::Service::kRc, {}, {}, request.psn() + done, qp.mtu)
                                .read(kTesterMemory + done * qp.mtu, (3 - done) * qp.mtu);
        if (!again) fail_case(rest.label(), "nothing");
        expect_same(rest, *again);
        qp.send(qp.ours.read_response(rest, ConstBytes(data).subspan(done * qp.mtu)));
        peer.expect_completion();
        peer.expect_memory(data);
      });
  cases.add(
      "lost-atomic-response", "An atomic that is not answered is sent again with its PSN",
      [](Peer& peer) {
        Qp qp(peer, {.timeout = kShortTimeout});
        peer.require_atomics();
        const Packet request =
            post_and_expect(peer, qp, {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8}).front();
        qp.lose(qp.ours.atomic_response(request, 7));
        qp.expect(request);
        qp.send(qp.ours.atomic_response(request, 7));
        peer.expect_completion();
        peer.expect_word(7);
      });
}

void add_requester_retries(Cases& cases) {
  cases.add("retry-count", "A request is retried at least as often as the QP says, and then fails",
            [](Peer& peer) {
              Qp qp(peer, {.timeout = 14, .retries = 3});
              const Burst message = post(peer, qp, {.length = 8});
              for (int attempt = 0; attempt <= 3; ++attempt) qp.expect_and_lose(message.front());
              peer.expect_completion(IBV_WC_RETRY_EXC_ERR);
            });
  cases.add("rnr-timer", "After an RNR NAK, a request waits at least the time that this names",
            [](Peer& peer) {
              constexpr uint8_t kTimer = 27;
              Qp qp(peer);
              const Packet request = post_and_expect(peer, qp, {.length = 8}).front();
              const Instant start = Clock::now();
              qp.send(qp.ours.acknowledge(request, wire::Syndrome::rnr_nak(kTimer)));
              qp.expect(request);
              if (const Duration waited = Clock::now() - start;
                  waited < wire::decode_rnr_timer(kTimer)) {
                fail_case("a wait of " + ladder::label(wire::decode_rnr_timer(kTimer)),
                          ladder::label(waited));
              }
              complete(peer, qp, request);
            });
  cases.add("rnr-retry-count", "RNR NAKs are retried exactly as often as the QP says",
            [](Peer& peer) {
              Qp qp(peer, {.rnr_retries = 2});
              const Packet request = post(peer, qp, {.length = 8}).front();
              for (int attempt = 0; attempt <= 2; ++attempt) {
                qp.expect(request);
                qp.send(qp.ours.acknowledge(request, wire::Syndrome::rnr_nak(1)));
              }
              peer.expect_completion(IBV_WC_RNR_RETRY_EXC_ERR);
              qp.expect_silence();
            });
  cases.add("rnr-retry-forever", "An RNR retry count of 7 has no end", [](Peer& peer) {
    Qp qp(peer, {.retries = 1});
    const Packet request = post_and_expect(peer, qp, {.length = 8}).front();
    for (int attempt = 0; attempt < 10; ++attempt) {
      qp.send(qp.ours.acknowledge(request, wire::Syndrome::rnr_nak(1)));
      qp.expect(request);
    }
    complete(peer, qp, request);
  });
}

void add_fatal_nak(Cases& cases, std::string_view name, wire::NakCode code, ibv_wc_status status) {
  const std::string nak = ladder::name_of(wire::Syndrome::nak(code));
  cases.add(name, nak + " fails its request with the matching status, and flushes the next",
            [=](Peer& peer) {
              Qp qp(peer);
              const Burst first =
                  post_and_expect(peer, qp, {.opcode = IBV_WR_RDMA_WRITE, .length = 8});
              post_and_expect(peer, qp, {.opcode = IBV_WR_RDMA_WRITE, .length = 8});
              qp.send(qp.ours.nak(first.front(), code));
              peer.expect_completion(status);
              peer.expect_completion(IBV_WC_WR_FLUSH_ERR);
            });
}

}  // namespace

void add_requester_cases(Cases& cases) {
  cases.begin_group("requester", Transport::kRoce);
  add_requester_operations(cases);
  add_requester_ordering(cases);
  add_requester_losses(cases);
  add_requester_retries(cases);
  add_fatal_nak(cases, "nak-invalid-request", wire::NakCode::kInvalidRequest,
                IBV_WC_REM_INV_REQ_ERR);
  add_fatal_nak(cases, "nak-access", wire::NakCode::kRemoteAccessError, IBV_WC_REM_ACCESS_ERR);
  add_fatal_nak(cases, "nak-operational", wire::NakCode::kRemoteOperationalError,
                IBV_WC_REM_OP_ERR);
}

}  // namespace softrnic::interop
