#include "dataplane/link/dpdk/steering.h"

#include <rte_flow.h>

#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "dataplane/wire/network_headers.h"

namespace softrnic::link::dpdk {
namespace {

using Pattern = std::vector<rte_flow_item>;

constexpr rte_be16_t kAllBits = 0xffff;

const char* reason(const rte_flow_error& error) {
  return error.message != nullptr ? error.message : "it gives no reason";
}

bool add_rule(uint16_t port, Pattern pattern, rte_flow_error& error) {
  rte_flow_attr attributes{};
  attributes.ingress = 1;
  const rte_flow_action_queue queue{};
  const std::array<rte_flow_action, 2> actions{
      {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {RTE_FLOW_ACTION_TYPE_END}}};
  pattern.push_back({RTE_FLOW_ITEM_TYPE_END});
  return rte_flow_create(port, &attributes, pattern.data(), actions.data(), &error) != nullptr;
}

// The three kinds of RoCE frame, with or without a VLAN tag.
bool add_rules(uint16_t port, bool is_tagged, rte_flow_error& error) {
  std::array<rte_flow_item_udp, 2> udp{};  // Each of these is a value and its mask.
  std::array<rte_flow_item_eth, 2> ethernet{};
  std::array<rte_flow_item_vlan, 2> vlan{};
  udp[0].hdr.dst_port = rte_cpu_to_be_16(wire::kRoceUdpPort);
  ethernet[0].hdr.ether_type = vlan[0].hdr.eth_proto =
      std::bit_cast<rte_be16_t>(wire::EthernetHeader::kRoceV1);
  udp[1].hdr.dst_port = ethernet[1].hdr.ether_type = vlan[1].hdr.eth_proto = kAllBits;
  const auto matching = [](rte_flow_item_type type, const auto& item) {
    return rte_flow_item{type, &item.front(), nullptr, &item.back()};
  };

  for (const rte_flow_item_type ip : {RTE_FLOW_ITEM_TYPE_IPV4, RTE_FLOW_ITEM_TYPE_IPV6}) {
    Pattern v2{{RTE_FLOW_ITEM_TYPE_ETH},
               {is_tagged ? RTE_FLOW_ITEM_TYPE_VLAN : RTE_FLOW_ITEM_TYPE_VOID},
               {ip},
               matching(RTE_FLOW_ITEM_TYPE_UDP, udp)};
    if (!add_rule(port, std::move(v2), error)) return false;
  }
  if (!is_tagged) return add_rule(port, {matching(RTE_FLOW_ITEM_TYPE_ETH, ethernet)}, error);
  return add_rule(port, {{RTE_FLOW_ITEM_TYPE_ETH}, matching(RTE_FLOW_ITEM_TYPE_VLAN, vlan)}, error);
}

}  // namespace

void isolate_port(uint16_t port) {
  rte_flow_error error{};
  if (rte_flow_isolate(port, 1, &error) == 0) return;
  fail(ENOTSUP, "the DPDK driver cannot share its port with Linux ({}): bind the NIC to vfio-pci",
       reason(error));
}

void steer_roce_to_port(uint16_t port) {
  rte_flow_error error{};
  if (!add_rules(port, false, error)) {
    fail(
        ENOTSUP,
        "the NIC refuses to steer RoCE frames to DPDK ({}): run as root, and turn off its own RoCE",
        reason(error));
  }
  // Some drivers match tagged frames with the first rules, and refuse these.
  if (!add_rules(port, true, error))
    log::info("the NIC takes no rule for VLANs: {}", reason(error));
}

}  // namespace softrnic::link::dpdk
