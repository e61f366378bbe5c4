#pragma once

// Between the CM's types and the structures of Linux's /dev/infiniband/rdma_cm.

#include <infiniband/sa.h>
#include <rdma/rdma_user_cm.h>

#include "base/bytes.h"
#include "cm/manager.h"

namespace softrnic::cm::ucma {

// An address that is all zeros is absent. Throws EAFNOSUPPORT.
Address read_address(ConstBytes bytes);
// An AF_IB address may name another port space than its id's.
PortSpace read_port_space(ConstBytes address, PortSpace of_id);
Parameters read_parameters(const rdma_ucm_conn_param& parameters);

rdma_ucm_event_resp describe_event(const Manager::Delivery& delivery);
ib_uverbs_qp_attr describe_qp_change(const QpChange& change);
rdma_ucm_query_route_resp describe_route(const Id& id);
rdma_ucm_query_addr_resp describe_addresses(const Id& id);
rdma_ucm_query_addr_resp describe_gids(const Id& id);

struct PathReply {
  uint32_t count = 0;
  uint32_t reserved = 0;
  ibv_path_data path{};
};
PathReply describe_path(const Id& id);

}  // namespace softrnic::cm::ucma
