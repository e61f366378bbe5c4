#pragma once

// Short ways to use the stock librdmacm. A step that a test is not about throws if it fails.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>

#include <cstring>
#include <deque>
#include <system_error>
#include <vector>

namespace softrnic::stock {

using Data = std::vector<uint8_t>;

inline constexpr int kTimeoutMs = 60'000;

// The errno value of a call that has returned `result`, or 0.
inline int error_of(int result) { return result == 0 ? 0 : errno; }

inline void must(int result) {
  if (result != 0) throw std::system_error(errno, std::generic_category());
}

struct Address {
  Address(const char* host, uint16_t port = 0) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST};
    addrinfo* found = nullptr;
    must(::getaddrinfo(host, std::to_string(port).c_str(), &hints, &found));
    std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
    ::freeaddrinfo(found);
  }
  operator sockaddr*() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
};

inline uint16_t port_of(rdma_cm_id* id) { return ntohs(rdma_get_src_port(id)); }

inline bool is_readable(int fd, int timeout_ms = 0) {
  pollfd wait{fd, POLLIN};
  return ::poll(&wait, 1, timeout_ms) == 1;
}

// A copy, which outlives the acknowledgement.
struct Event : rdma_cm_event {
  Data data;
};

inline Event take(rdma_event_channel* channel, rdma_cm_event_type wanted) {
  if (!is_readable(channel->fd, kTimeoutMs)) throw std::runtime_error("no event has come");
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(channel, &event));
  const auto* data = static_cast<const uint8_t*>(event->param.conn.private_data);
  Event copy{*event, {data, data + event->param.conn.private_data_len}};
  rdma_ack_cm_event(event);
  if (copy.event != wanted) {
    throw std::runtime_error(std::string(rdma_event_str(copy.event)) + " came for " +
                             rdma_event_str(wanted));
  }
  return copy;
}

inline Event take(rdma_cm_id* id, rdma_cm_event_type wanted) { return take(id->channel, wanted); }

inline void create_qp(rdma_cm_id* id) {
  ibv_qp_init_attr attributes{.cap = {8, 8, 1, 1, 64}, .qp_type = id->qp_type, .sq_sig_all = 1};
  must(rdma_create_qp(id, nullptr, &attributes));
}

inline ibv_qp_attr query(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  must(ibv_query_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT, &initial));
  return attributes;
}

template <typename Value>
int set_option(rdma_cm_id* id, int name, Value value) {
  return error_of(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value));
}

// Owns what a test makes. Its clients share one channel, and its servers another.
class Rdmacm : public testing::Test {
 protected:
  struct Ends {
    rdma_cm_id* active;
    rdma_cm_id* passive;
  };

  ~Rdmacm() override {
    for (ibv_ah* ah : address_handles) ibv_destroy_ah(ah);
    for (ibv_mr* region : regions) ibv_dereg_mr(region);
    while (!ids.empty()) destroy(ids.back());
    for (rdma_event_channel* channel : channels) rdma_destroy_event_channel(channel);
  }

  rdma_event_channel* open_channel() {
    rdma_event_channel* channel = rdma_create_event_channel();
    must(channel == nullptr ? -1 : 0);
    return channels.emplace_back(channel);
  }
  rdma_cm_id* own(rdma_cm_id* id) { return ids.emplace_back(id); }
  rdma_cm_id* create(rdma_event_channel* channel, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = nullptr;
    must(rdma_create_id(channel, &id, nullptr, space));
    return own(id);
  }
  void destroy(rdma_cm_id* id) {
    std::erase(ids, id);
    rdma_destroy_ep(id);
  }

  rdma_cm_id* listen(rdma_port_space space = RDMA_PS_TCP, int backlog = 0) {
    rdma_cm_id* id = create(servers, space);
    must(rdma_bind_addr(id, Address("0.0.0.0")));
    must(rdma_listen(id, backlog));
    return id;
  }
  // Makes an id ready to connect.
  static rdma_cm_id* route(rdma_cm_id* id, sockaddr* destination) {
    must(rdma_resolve_addr(id, nullptr, destination, kTimeoutMs));
    take(id, RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_resolve_route(id, kTimeoutMs));
    take(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
  }
  rdma_cm_id* aim_at(rdma_cm_id* listener) {
    rdma_cm_id* id = route(create(clients, listener->ps), Address("127.0.0.1", port_of(listener)));
    create_qp(id);
    return id;
  }
  Event take_request() {
    Event request = take(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
    create_qp(own(request.id));
    return request;
  }
  Ends connect(rdma_cm_id* active) {
    must(rdma_connect(active, nullptr));
    rdma_cm_id* passive = take_request().id;
    must(rdma_accept(passive, nullptr));
    take(active, RDMA_CM_EVENT_ESTABLISHED);
    take(passive, RDMA_CM_EVENT_ESTABLISHED);
    return {active, passive};
  }

  void post_receive(rdma_cm_id* id) {
    Data& inbox = inboxes.emplace_back(256);
    ibv_mr* region = regions.emplace_back(rdma_reg_msgs(id, inbox.data(), inbox.size()));
    must(rdma_post_recv(id, inbox.data(), inbox.data(), inbox.size(), region));
  }
  static std::string receive(rdma_cm_id* id) {
    ibv_wc completion{};
    must(rdma_get_recv_comp(id, &completion) == 1 ? 0 : -1);
    if (completion.status != IBV_WC_SUCCESS) return ibv_wc_status_str(completion.status);
    const std::string bytes(reinterpret_cast<const char*>(completion.wr_id), completion.byte_len);
    return bytes.substr(id->qp_type == IBV_QPT_UD ? sizeof(ibv_grh) : 0);
  }
  // Returns what arrives.
  std::string transfer(rdma_cm_id* from, rdma_cm_id* to, std::string text) {
    post_receive(to);
    must(rdma_post_send(from, nullptr, text.data(), text.size(), nullptr, IBV_SEND_INLINE));
    return receive(to);
  }
  void send_datagram(rdma_cm_id* from, rdma_ud_param to, std::string text) {
    ibv_ah* ah = ibv_create_ah(from->pd, &to.ah_attr);
    must(ah == nullptr ? -1 : 0);
    must(rdma_post_ud_send(from, nullptr, text.data(), text.size(), nullptr, IBV_SEND_INLINE,
                           address_handles.emplace_back(ah), to.qp_num));
  }

  std::vector<rdma_event_channel*> channels;
  std::vector<rdma_cm_id*> ids;
  std::vector<ibv_mr*> regions;
  std::vector<ibv_ah*> address_handles;
  std::deque<Data> inboxes;
  rdma_event_channel* clients = open_channel();
  rdma_event_channel* servers = open_channel();
};

}  // namespace softrnic::stock
