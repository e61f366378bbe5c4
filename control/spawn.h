#pragma once

#include <string>
#include <vector>

#include "base/fd.h"

namespace softrnic::control {

// Starts one of our own programs, with `fds` as its descriptors from 3 on. It inherits no other
// descriptor, no signal setting and no preload, and has stderr only if SOFTRNIC_LOG asks for
// detail.
pid_t spawn(const std::vector<std::string>& command, const std::vector<const Fd*>& fds);

}  // namespace softrnic::control
