#pragma once

// The rules of ibv_modify_qp (IBTA vol. 1, 10.3 and 11.2.5.2).

#include <infiniband/verbs.h>

namespace softrnic::queue {

// Throws EINVAL, naming the attribute, unless a QP of this type in state `from` may be so changed.
void check_modification(ibv_qp_type type, ibv_qp_state from, const ibv_qp_attr& change, int mask);

// Copies the attributes that `mask` selects, other than the state.
void apply_modification(ibv_qp_attr& attributes, const ibv_qp_attr& change, int mask) noexcept;

}  // namespace softrnic::queue
