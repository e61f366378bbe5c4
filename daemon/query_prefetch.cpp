#include "daemon/query_prefetch.h"

#include <rdma/rdma_user_cm.h>

#include <algorithm>

#include "base/log.h"
#include "cm/ucma/commands.h"

namespace softrnic::daemon {
namespace {

using Query = std::pair<uint32_t, uint32_t>;  // A command, and its option or QP state.

std::vector<Query> queries_after(cm::EventType event) {
  constexpr Query kAddresses{RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_ADDR};
  constexpr Query kGids{RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_GID};
  constexpr Query kPath{RDMA_USER_CM_CMD_QUERY, RDMA_USER_CM_QUERY_PATH};
  constexpr Query kInit{RDMA_USER_CM_CMD_INIT_QP_ATTR, IBV_QPS_INIT};
  constexpr Query kRtr{RDMA_USER_CM_CMD_INIT_QP_ATTR, IBV_QPS_RTR};
  constexpr Query kRts{RDMA_USER_CM_CMD_INIT_QP_ATTR, IBV_QPS_RTS};
  switch (event) {
    case cm::EventType::kAddressResolved: return {kAddresses, kGids};
    case cm::EventType::kRouteResolved: return {kPath, kInit};
    case cm::EventType::kConnectRequest: return {kAddresses, kGids, kPath, kInit, kRtr, kRts};
    case cm::EventType::kConnectResponse: return {kInit, kRtr, kRts};
    default: return {};
  }
}

}  // namespace

std::vector<control::CmCommand::Prefetched> prefetch_queries(cm::Manager& manager,
                                                             cm::ChannelId channel,
                                                             ConstBytes event) {
  const auto subject = load_prefix<rdma_ucm_event_resp>(event);
  std::vector<control::CmCommand::Prefetched> answers;
  try {
    for (const auto& [code, option] : queries_after(cm::EventType{subject.event})) {
      const rdma_ucm_query query{.id = subject.id, .option = option};  // INIT_QP_ATTR is like it.
      const auto reply = cm::ucma::execute(manager, channel, code, bytes_of(query), Clock::now());
      control::CmCommand::Prefetched answer{code, subject.id, option,
                                            static_cast<uint32_t>(reply.bytes.size())};
      if (answer.size > answer.response.size()) continue;
      std::ranges::copy(reply.bytes, answer.response.begin());
      answers.push_back(answer);
    }
  } catch (const Error& error) {
    log::debug("a query will fail when it is made: {}", error.what());
  }
  return answers;
}

}  // namespace softrnic::daemon
