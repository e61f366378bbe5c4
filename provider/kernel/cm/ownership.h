#pragma once

#include <map>
#include <string>

#include "cm/ucma/command.h"

namespace softrnic::provider::kernel_cm {

using cm::ucma::Command;

// What it takes to make an id again, elsewhere.
struct IdSettings {
  rdma_ucm_create_id creation;
  std::map<uint32_t, std::vector<std::byte>> options;  // Of level RDMA_OPTION_ID, by name.
};

// Tries a command that binds or resolves in the daemon, on an id made for the purpose, so that the
// program's own id and channel bear no trace of a failure. Returns the daemon's reason if the
// address or route is on none of our devices.
std::optional<std::string> why_not_ours(const IdSettings& settings, const Command& command);

}  // namespace softrnic::provider::kernel_cm
