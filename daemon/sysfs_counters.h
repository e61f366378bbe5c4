#pragma once

#include <vector>

#include "dataplane/link/counters.h"

namespace softrnic::daemon {

// Our counters under the names that monitoring tools know, as paths below a port's folder.
std::vector<std::pair<std::string_view, uint64_t>> counter_files(const link::Counters& counters);

}  // namespace softrnic::daemon
