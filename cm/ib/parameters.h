#pragma once

// Between a program's connection parameters and the fields of the InfiniBand CM's messages.

#include "cm/types.h"
#include "dataplane/wire/cm_messages.h"

namespace softrnic::cm::ib {

// The transport timeout of a QP that the CM connects, unless the program sets one: 0.54 s.
inline constexpr uint8_t kAckTimeout = 17;

// What the two sides have agreed so far, as this side's QP needs it.
struct Agreement {
  ibv_qp_type qp_type = IBV_QPT_RC;
  netdev::Resolution route;
  wire::Psn receive_psn;  // Each side says where its peer is to start (12.7.31).
  wire::Psn send_psn;
  std::optional<wire::Qpn> remote_qp;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  uint8_t ack_timeout = kAckTimeout;

  void learn(const wire::Req& req);
  void learn(const wire::Rep& rep);
  QpChange qp_change(ibv_qp_state state) const;
};

// These throw EINVAL if the private data does not fit.
wire::Req make_req(wire::Be32 local_id, const Call& call, const Agreement& agreement);
wire::Rep make_rep(wire::Be32 local_id, wire::Be32 remote_id, const Parameters& parameters,
                   const Agreement& agreement);
wire::Rej make_rej(wire::Be32 local_id, wire::Be32 remote_id, wire::Answered answered,
                   wire::RejectReason reason, const PrivateData& data = {});
wire::SidrReq make_sidr_req(wire::Be32 request_id, const Call& call);
wire::SidrRep make_sidr_rep(wire::Be32 request_id, wire::Be64 service_id, wire::SidrStatus status,
                            const Parameters& parameters = {});

// A request's private data still starts with the IP CM header, if it has one.
Parameters parameters_of(const wire::Req& req);
Parameters parameters_of(const wire::Rep& rep);
Parameters parameters_of(const wire::Rej& rej);
Parameters parameters_of(const wire::SidrReq& request);
Parameters parameters_of(const wire::SidrRep& reply);

// The type of the passive side's QP. Null for a service that we do not have.
std::optional<ibv_qp_type> qp_type_of(const wire::Req& req);

}  // namespace softrnic::cm::ib
