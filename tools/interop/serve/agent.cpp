#include "tools/interop/serve/agent.h"

#include <thread>

namespace softrnic::interop {
namespace {

constexpr uint32_t kQueueDepth = 64;
constexpr uint32_t kLargest24Bits = 0xff'ffff;
constexpr unsigned kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

unsigned all_access(const Device& device) {
  return kWritable | IBV_ACCESS_REMOTE_READ | (device.has_atomics() ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

}  // namespace

Agent::Agent(const Device& device, const wire::SocketAddress& tester)
    : device_(device),
      tester_(tester),
      pd_(own(ibv_alloc_pd(device.context()), "allocate a PD")),
      foreign_pd_(own(ibv_alloc_pd(device.context()), "allocate a PD")),
      region_(register_buffer(*pd_, all_access(device))),
      read_only_(register_buffer(*pd_, IBV_ACCESS_REMOTE_READ)),
      write_only_(register_buffer(*pd_, kWritable)),
      foreign_(register_buffer(*foreign_pd_, all_access(device))),
      stale_key_(register_buffer(*pd_, all_access(device))->rkey),
      cq_(own(ibv_create_cq(device.context(), 2 * kQueueDepth, nullptr, nullptr, 0),
              "create a CQ")),
      channel_(own(rdma_create_event_channel(), "create an event channel")) {}

Owned<ibv_mr> Agent::register_buffer(ibv_pd& pd, unsigned access) {
  return own(ibv_reg_mr(&pd, buffer_.data(), kRegionSize, access), "register memory");
}

Message Agent::describe() const {
  return Message("ok")
      .with("address", reinterpret_cast<uintptr_t>(buffer_.data()))
      .with("key", region_->rkey)
      .with("read_only", read_only_->rkey)
      .with("write_only", write_only_->rkey)
      .with("foreign", foreign_->rkey)
      .with("stale", stale_key_);
}

Message Agent::obey(const Message& command) {
  static const std::map<std::string, Message (Agent::*)(const Message&)> verbs{
      {"open_qp", &Agent::open_qp},
      {"receive", &Agent::receive},
      {"post", &Agent::post},
      {"poll", &Agent::poll},
      {"memory", &Agent::show_memory},
      {"listen", &Agent::listen},
      {"resolve", &Agent::resolve},
      {"connect", &Agent::connect},
      {"accept", &Agent::accept},
      {"reject", &Agent::reject},
      {"disconnect", &Agent::disconnect},
      {"event", &Agent::take_event}};
  const auto verb = verbs.find(command.word());
  if (verb == verbs.end()) fail(EPROTO, "there is no such command");
  return (this->*verb->second)(command);
}

ibv_qp_init_attr Agent::shape_of_qp(ibv_qp_type type) const {
  return {.send_cq = cq_.get(),
          .recv_cq = cq_.get(),
          .cap = {kQueueDepth, kQueueDepth, 1, 1},
          .qp_type = type,
          .sq_sig_all = 1};
}

ibv_ah_attr Agent::path_to_tester(const Message& command) const {
  const auto gid = device_.find_gid(command.number("v1") != 0);
  if (!gid) fail(EOPNOTSUPP, "its address has no GID of this RoCE version");
  ibv_ah_attr path{
      .grh = {.sgid_index = *gid, .hop_limit = 64}, .is_global = 1, .port_num = device_.port()};
  tester_.ip().copy_to(&path.grh.dgid);
  return path;
}

Message Agent::open_qp(const Message& command) {
  const auto type = static_cast<ibv_qp_type>(command.number("type", IBV_QPT_UD));
  const auto small = [&](const char* key, uint8_t most) {
    return static_cast<uint8_t>(command.number(key, most));
  };
  ibv_qp_init_attr shape = shape_of_qp(type);
  plain_qp_ = own(ibv_create_qp(pd_.get(), &shape), "create a QP");
  tester_qp_ = command.number("qp", kLargest24Bits);
  ibv_qp_attr attributes{
      .path_mtu = static_cast<ibv_mtu>(small("mtu", IBV_MTU_4096)),
      .qkey = kDatagramKey,
      .rq_psn = static_cast<uint32_t>(command.number("receive_psn", kLargest24Bits)),
      .sq_psn = static_cast<uint32_t>(command.number("send_psn", kLargest24Bits)),
      .dest_qp_num = tester_qp_,
      .qp_access_flags = type == IBV_QPT_RC ? all_access(device_) : kWritable,
      .ah_attr = path_to_tester(command),
      .max_rd_atomic = small("depth", 16),
      .max_dest_rd_atomic = small("depth", 16),
      .min_rnr_timer = small("rnr_timer", 31),
      .port_num = device_.port(),
      .timeout = small("timeout", 31),
      .retry_cnt = small("retries", 7),
      .rnr_retry = small("rnr_retries", 7)};
  const auto move_to = [&](ibv_qp_state state, int always, int connected, int reliable) {
    attributes.qp_state = state;
    const int mask = IBV_QP_STATE | always | (type != IBV_QPT_UD ? connected : 0) |
                     (type == IBV_QPT_RC ? reliable : 0);
    check_verb(ibv_modify_qp(plain_qp_.get(), &attributes, mask), "modify the QP");
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : 0),
          IBV_QP_ACCESS_FLAGS, 0);
  move_to(IBV_QPS_RTR, 0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN, 0,
          IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  if (type == IBV_QPT_UD) ah_ = own(ibv_create_ah(pd_.get(), &attributes.ah_attr), "create an AH");
  return Message("ok").with("qp", plain_qp_->qp_num);
}

ibv_qp& Agent::qp() const {
  ibv_qp* qp = plain_qp_ ? plain_qp_.get() : connection().qp;
  if (qp == nullptr) fail(EPROTO, "there is no QP");
  return *qp;
}

ibv_sge Agent::entry_of(const Message& command) {
  const uint64_t offset = command.number("offset", kRegionSize);
  const auto length = static_cast<uint32_t>(command.number("length", kRegionSize - offset));
  return {reinterpret_cast<uintptr_t>(&buffer_[offset]), length, region_->lkey};
}

Message Agent::receive(const Message& command) {
  ibv_sge entry = entry_of(command);
  ibv_recv_wr request{.sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check_verb(ibv_post_recv(&qp(), &request, &refused), "post a receive");
  return Message("ok");
}

Message Agent::post(const Message& command) {
  ibv_sge entry = entry_of(command);
  ibv_send_wr request{
      .sg_list = &entry,
      .num_sge = entry.length > 0 ? 1 : 0,
      .opcode = static_cast<ibv_wr_opcode>(command.number("opcode", IBV_WR_ATOMIC_FETCH_AND_ADD)),
      .send_flags =
          static_cast<unsigned>(command.number("flags") & (IBV_SEND_FENCE | IBV_SEND_SOLICITED))};
  request.imm_data = htonl(command.number("immediate", UINT32_MAX));
  const uint64_t address = command.number("address");
  const auto key = static_cast<uint32_t>(command.number("key", UINT32_MAX));
  if (qp().qp_type == IBV_QPT_UD) {
    if (!ah_) fail(EPROTO, "there is no address handle");
    request.wr.ud = {ah_.get(), tester_qp_, kDatagramKey};
  } else if (request.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
    if (entry.length != sizeof(uint64_t)) fail(EPROTO, "an atomic has 8 bytes");
    request.wr.atomic = {address, command.number("compare_add"), command.number("swap"), key};
  } else {
    request.wr.rdma = {address, key};
  }
  ibv_send_wr* refused = nullptr;
  check_verb(ibv_post_send(&qp(), &request, &refused), "post the request");
  return Message("ok");
}

Message Agent::poll(const Message& command) {
  const Instant deadline = Clock::now() + 1ms * command.number("wait", 60'000);
  ibv_wc completion{};
  while (check(ibv_poll_cq(cq_.get(), 1, &completion), "poll the CQ") == 0) {
    if (Clock::now() >= deadline) return Message("ok");
    std::this_thread::sleep_for(200us);
  }
  Message answer =
      Message("ok").with("status", completion.status).with("length", completion.byte_len);
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0)
    answer.with("immediate", ntohl(completion.imm_data));
  return answer;
}

Message Agent::show_memory(const Message& /*command*/) {
  return Message("ok").with("bytes", buffer_);
}

}  // namespace softrnic::interop
