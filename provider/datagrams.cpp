// Address handles and multicast groups.

#include "provider/boundary.h"
#include "provider/qp.h"

namespace softrnic::provider {
namespace {

struct Ah : queue::AddressHandle {
  Use<Pd> domain;
};

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* attributes) noexcept {
  return object_of("ibv_create_ah", [&] {
    const queue::Route route = Context::of(pd->context).nic().resolve(*attributes);
    return &(new Ah{{{pd->context, pd}, route}, Use(&Pd::of(pd))})->verbs;
  });
}

int destroy_ah(ibv_ah* verbs) noexcept {
  delete static_cast<Ah*>(reinterpret_cast<queue::AddressHandle*>(verbs));
  return 0;
}

int attach_mcast(ibv_qp* verbs, const ibv_gid* gid, uint16_t /*lid*/) noexcept {
  return status_of("ibv_attach_mcast", [&, &qp = Qp::of(verbs)] {
    const auto group = wire::Gid::from_raw(gid);
    qp.nic.require_own();
    const std::lock_guard lock(Context::of(verbs->context).mutex);
    if (qp.groups.contains(group)) return;
    const size_t members = qp.nic.with_engine(
        [&](roce::Engine& engine) { return engine.attach_multicast(qp.queues, group); });
    try {
      if (members == 1) qp.nic.set_membership(group, true);
      qp.groups.insert(group);
    } catch (...) {
      qp.nic.with_engine([&](roce::Engine& engine) { engine.detach_multicast(qp.queues, group); });
      throw;
    }
  });
}

int detach_mcast(ibv_qp* verbs, const ibv_gid* gid, uint16_t /*lid*/) noexcept {
  return status_of("ibv_detach_mcast", [&, &qp = Qp::of(verbs)] {
    const auto group = wire::Gid::from_raw(gid);
    qp.nic.require_own();
    const std::lock_guard lock(Context::of(verbs->context).mutex);
    const size_t members = qp.nic.with_engine(
        [&](roce::Engine& engine) { return engine.detach_multicast(qp.queues, group); });
    qp.groups.erase(group);
    if (members == 0) qp.nic.set_membership(group, false);
  });
}

}  // namespace

void add_datagram_ops(abi::OpsTable& ops) {
  const ibv_context_ops& field = ops.fields().context.ops;
  ops.set(field._compat_create_ah, create_ah);
  ops.set(field._compat_destroy_ah, destroy_ah);
  ops.set(field._compat_attach_mcast, attach_mcast);
  ops.set(field._compat_detach_mcast, detach_mcast);
}

}  // namespace softrnic::provider
