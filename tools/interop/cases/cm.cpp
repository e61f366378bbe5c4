// The connection manager of RoCE.

#include "tools/interop/cm.h"

#include "tools/interop/case.h"

namespace softrnic::interop {
namespace {

using wire::Drep;
using wire::Dreq;
using wire::Rej;
using wire::Rep;
using wire::Req;
using wire::Rtu;

constexpr size_t kIpHeaderSize = sizeof(wire::IpCmHeader);

void add_listener_cases(Cases& cases) {
  cases.add("accept", "REQ, REP and RTU connect, with 56 and 196 bytes of private data",
            [](Peer& peer) {
              Cm cm(peer);
              const Data question = peer.random_bytes(56);
              const Data answer = peer.random_bytes(196);
              cm.send(cm.req(peer.listen(), question));
              peer.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST, question);
              peer.accept(answer);
              expect_private_data(answer, cm.expect<Rep>().private_data);
              cm.send(cm.rtu());
              peer.expect_event(RDMA_CM_EVENT_ESTABLISHED);
              cm.expect_data_flows();
            });
  cases.add("repeated-req", "A REQ that comes twice makes one connection request", [](Peer& peer) {
    Cm cm(peer);
    const Req req = cm.req(peer.listen());
    cm.send(req);
    cm.send(req);
    peer.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    peer.expect_no_event();
  });
  cases.add("lost-rep", "A REQ that comes again after a lost REP is followed by that REP",
            [](Peer& peer) {
              Cm cm(peer);
              const Req req = cm.request();
              peer.timeline.mark_lost();
              const wire::Qpn first = cm.their_qp;
              cm.send(req);
              expect_equal("a REP for QP", first.value(), cm.expect<Rep>().qpn.value());
              cm.send(cm.rtu());
              peer.expect_event(RDMA_CM_EVENT_ESTABLISHED);
            });
  cases.add("lost-rtu", "A REP is sent again until an RTU comes", [](Peer& peer) {
    Cm cm(peer);
    cm.request();
    cm.lose(cm.rtu());
    cm.expect<Rep>();
    cm.send(cm.rtu());
    peer.expect_event(RDMA_CM_EVENT_ESTABLISHED);
  });
  cases.add("repeated-rtu", "A second RTU changes nothing", [](Peer& peer) {
    Cm cm(peer);
    cm.connect();
    cm.send(cm.rtu());
    peer.expect_no_event();
    cm.expect_data_flows();
  });
  cases.add("data-before-rtu", "Data that overtakes the RTU is delivered", [](Peer& peer) {
    Cm cm(peer);
    cm.request();
    cm.expect_data_flows();
    cm.send(cm.rtu());
    peer.expect_event(RDMA_CM_EVENT_ESTABLISHED);
  });
}

void add_connector_cases(Cases& cases) {
  cases.add("connect", "A REQ names its QP and both addresses, and private data passes both ways",
            [](Peer& peer) {
              Cm cm(peer);
              const Data question = peer.random_bytes(56);
              const Data answer = peer.random_bytes(196);
              const uint32_t qp = peer.resolve(cm.port);
              peer.connect(question);
              const Req req = cm.expect<Req>();
              const auto header = load_prefix<wire::IpCmHeader>(bytes_of(req.private_data));
              expect_equal("a REQ for QP", qp, req.qpn.value());
              expect_equal("a source address", bytes_of(peer.site.path().destination),
                           bytes_of(header.source()));
              expect_equal("a destination address", bytes_of(peer.site.path().source),
                           bytes_of(header.destination()));
              expect_private_data(question, std::span(req.private_data).subspan(kIpHeaderSize));
              cm.send(cm.rep(answer));
              peer.expect_event(RDMA_CM_EVENT_ESTABLISHED, answer);
              cm.expect<Rtu>();
              cm.expect_data_flows();
            });
  cases.add("lost-req", "A REQ is sent again, with its id, after the timeout that it names",
            [](Peer& peer) {
              Cm cm(peer);
              peer.resolve(cm.port);
              peer.connect();
              const Req first = cm.expect<Req>();
              peer.timeline.mark_lost();
              const Duration timeout = wire::decode_timeout(first.remote_response_timeout()) +
                                       wire::decode_timeout(first.primary.ack_timeout());
              expect_equal("a REQ with the id", first.local_id.value(),
                           cm.expect<Req>(std::min<Duration>(2 * timeout, 1min)).local_id.value());
              cm.send(cm.rep());
              peer.expect_event(RDMA_CM_EVENT_ESTABLISHED);
            });
  cases.add("repeated-rep", "A REP that comes again is answered with the RTU again",
            [](Peer& peer) {
              Cm cm(peer);
              cm.accept();
              peer.timeline.mark_lost();
              cm.send(cm.rep());
              cm.expect<Rtu>();
              peer.expect_no_event();
            });
}

void add_disconnect_cases(Cases& cases) {
  const auto close = [](Peer& peer, Cm& cm) {
    cm.connect();
    cm.send(cm.dreq());
    peer.expect_event(RDMA_CM_EVENT_DISCONNECTED);
    peer.disconnect();
    cm.expect<Drep>();
  };
  cases.add("dreq", "A DREQ is reported to the program, and answered with a DREP",
            [close](Peer& peer) {
              Cm cm(peer);
              close(peer, cm);
            });
  cases.add("repeated-dreq", "A DREQ that comes again after a lost DREP is answered again",
            [close](Peer& peer) {
              Cm cm(peer);
              close(peer, cm);
              peer.timeline.mark_lost();
              cm.send(cm.dreq());
              cm.expect<Drep>();
            });
  cases.add("unknown-dreq", "A DREQ for no connection is answered all the same", [](Peer& peer) {
    Cm cm(peer);
    cm.send(cm.dreq());
    cm.expect<Drep>();
  });
  cases.add("lost-dreq", "A DREQ names the other QP, and is sent again until a DREP comes",
            [](Peer& peer) {
              Cm cm(peer);
              cm.connect();
              peer.disconnect();
              expect_equal("a DREQ for QP", cm.qp.value(), cm.expect<Dreq>().remote_qpn.value());
              peer.timeline.mark_lost();
              cm.expect<Dreq>();
              cm.send(cm.drep());
              peer.expect_event(RDMA_CM_EVENT_DISCONNECTED);
            });
}

void add_reject_cases(Cases& cases) {
  cases.add("reject-no-listener", "A REQ for a port with no listener brings a REJ with reason 8",
            [](Peer& peer) {
              Cm cm(peer);
              cm.send(cm.req(9));  // The port of the discard service, which is not one of RDMA.
              expect_equal("a REJ with reason", 8, cm.expect<Rej>().reason.value());
            });
  cases.add("reject", "A program's reject is a REJ with reason 28 and 148 bytes of private data",
            [](Peer& peer) {
              Cm cm(peer);
              const Data excuse = peer.random_bytes(148);
              cm.send(cm.req(peer.listen()));
              peer.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
              peer.reject(excuse);
              const Rej rej = cm.expect<Rej>();
              expect_equal("a REJ with reason", 28, rej.reason.value());
              expect_private_data(excuse, rej.private_data);
            });
  cases.add("rejected", "A REJ reaches the program with its reason and private data",
            [](Peer& peer) {
              Cm cm(peer);
              const Data excuse = peer.random_bytes(148);
              peer.resolve(cm.port);
              peer.connect();
              cm.expect<Req>();
              cm.send(cm.rej(excuse));
              expect_equal("an event with status", 28,
                           peer.expect_event(RDMA_CM_EVENT_REJECTED, excuse).number("status"));
            });
}

void add_lookup_cases(Cases& cases) {
  cases.add("sidr-answer", "A service lookup is answered with the QP, its Q_Key and private data",
            [](Peer& peer) {
              Cm cm(peer);
              const Data question = peer.random_bytes(180);
              const Data answer = peer.random_bytes(136);
              cm.send(cm.sidr_req(peer.listen(true), question));
              peer.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST, question);
              const uint32_t qp = peer.accept(answer);
              const auto reply = cm.expect<wire::SidrRep>();
              expect_equal("a SIDR_REP with status", 0, static_cast<uint64_t>(reply.status));
              expect_equal("a SIDR_REP for QP", qp, reply.qpn.value());
              expect_equal("the Q_Key", kDatagramKey, reply.qkey.value());
              expect_private_data(answer, reply.private_data);
            });
  cases.add("sidr-no-listener", "A lookup of a port with no listener is answered with status 1",
            [](Peer& peer) {
              Cm cm(peer);
              cm.send(cm.sidr_req(9));
              expect_equal("a SIDR_REP with status", 1,
                           static_cast<uint64_t>(cm.expect<wire::SidrRep>().status));
            });
  cases.add("sidr-ask", "The answer to a program's lookup gives it the QP and private data",
            [](Peer& peer) {
              Cm cm(peer);
              const Data question = peer.random_bytes(180);
              const Data answer = peer.random_bytes(136);
              peer.resolve(cm.port, true);
              peer.connect(question);
              const auto request = cm.expect<wire::SidrReq>();
              expect_private_data(question, std::span(request.private_data).subspan(kIpHeaderSize));
              cm.send(cm.sidr_rep(request, answer));
              expect_equal("an event for QP", cm.qp.value(),
                           peer.expect_event(RDMA_CM_EVENT_ESTABLISHED, answer).number("qp"));
            });
}

}  // namespace

void add_cm_cases(Cases& cases) {
  cases.begin_group("cm", Transport::kRoce);
  add_listener_cases(cases);
  add_connector_cases(cases);
  add_disconnect_cases(cases);
  add_reject_cases(cases);
  add_lookup_cases(cases);
}

}  // namespace softrnic::interop
