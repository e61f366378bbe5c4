#pragma once

// What the benchmarks need to make objects and connect RC QPs.

#include <infiniband/verbs.h>

#include <array>

#include "base/error.h"

namespace softrnic {

// The attributes that the steps to INIT, RTR and RTS require.
inline constexpr std::array<int, 3> kStepsToRts{
    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
        IBV_QP_MAX_QP_RD_ATOMIC};

template <typename T>
T* made(T* object) {
  check(object != nullptr ? 0 : -1, "create an object");
  return object;
}

// Takes a QP from RESET to RTS, with a peer at the first GID of its own port.
inline void connect_locally(ibv_qp* qp, ibv_qp_attr change) {
  change.ah_attr = {.is_global = 1, .port_num = 1};
  change.port_num = 1;
  check(ibv_query_gid(qp->context, 1, 0, &change.ah_attr.grh.dgid), "query a GID");
  for (const int mask : kStepsToRts) {
    change.qp_state = static_cast<ibv_qp_state>(change.qp_state + 1);
    check(-(errno = ibv_modify_qp(qp, &change, mask)), "connect a QP");
  }
}

}  // namespace softrnic
