#pragma once

#include "provider/verbs/domains.h"

namespace softrnic::provider {

// An ibv_cq_ex starts as an ibv_cq does, so one object serves both interfaces.
struct Cq : ibv_cq_ex, Used {
  static Cq* of(ibv_cq* verbs) noexcept { return of(reinterpret_cast<ibv_cq_ex*>(verbs)); }
  static Cq* of(ibv_cq_ex* verbs) noexcept { return static_cast<Cq*>(verbs); }

  Cq(ibv_context* verbs, const ibv_cq_init_attr_ex& attributes);

  Nic& nic;
  Use<Pd> parent_domain;
  EventSource events;
  queue::CompletionQueue queue;

  // From ibv_start_poll() to ibv_end_poll().
  SpinLock batch_lock;
  queue::Completion current;
};

}  // namespace softrnic::provider
