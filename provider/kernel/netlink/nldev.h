#pragma once

// The part of RDMA netlink that lists devices and ports (NLDEV), with ours after the kernel's.

#include "provider/kernel/netlink/message.h"

namespace softrnic::provider::netlink {

// Whether the kernel, if it has RDMA, can be left to answer alone.
bool is_for_kernel(const Message& request);

// All messages of the answer, with the acknowledgement or the end of the dump.
std::vector<Message> answer(const Message& request, bool kernel_has_rdma);

}  // namespace softrnic::provider::netlink
