#pragma once

#include <string>

#include "dataplane/fault/fault_rule.h"
#include "dataplane/wire/transport.h"

namespace softrnic::control {

// A RULE as a user writes it.
struct FaultText {
  // Throws EINVAL, with the remedy.
  static FaultText parse(std::string_view text);

  bool suits(wire::Transport transport) const;

  link::FaultRule rule;
  std::string device;  // Empty: all.
};

}  // namespace softrnic::control
