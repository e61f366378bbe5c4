#pragma once

#include "tools/interop/serve/device.h"

namespace softrnic::interop {

// The objects of one case, and the verbs that the tester can have called on them. Whatever it asks,
// requests stay inside one buffer, and packets go to no address but its own.
class Agent {
 public:
  Agent(const Device& device, const wire::SocketAddress& tester);

  Message describe() const;
  Message obey(const Message& command);

 private:
  Owned<ibv_mr> register_buffer(ibv_pd& pd, unsigned access);
  ibv_qp_init_attr shape_of_qp(ibv_qp_type type) const;
  ibv_ah_attr path_to_tester(const Message& command) const;
  ibv_qp& qp() const;
  ibv_sge entry_of(const Message& command);
  rdma_cm_id& connection() const;
  void create_connection_qp();
  Owned<rdma_cm_event> wait_for_event(Duration timeout);

  Message open_qp(const Message& command);
  Message receive(const Message& command);
  Message post(const Message& command);
  Message poll(const Message& command);
  Message show_memory(const Message& command);

  Message listen(const Message& command);
  Message resolve(const Message& command);
  Message connect(const Message& command);
  Message accept(const Message& command);
  Message reject(const Message& command);
  Message disconnect(const Message& command);
  Message take_event(const Message& command);

  const Device& device_;
  wire::SocketAddress tester_;
  Data buffer_ = initial_buffer();
  Owned<ibv_pd> pd_;
  Owned<ibv_pd> foreign_pd_;
  Owned<ibv_mr> region_;
  Owned<ibv_mr> read_only_;
  Owned<ibv_mr> write_only_;
  Owned<ibv_mr> foreign_;
  uint32_t stale_key_;
  Owned<ibv_cq> cq_;
  Owned<ibv_ah> ah_;
  Owned<ibv_qp> plain_qp_;
  uint32_t tester_qp_ = 0;
  Owned<rdma_event_channel> channel_;
  Owned<rdma_cm_id> listener_;
  std::vector<Owned<rdma_cm_id>> connections_;  // The first is the one in use.
};

}  // namespace softrnic::interop
