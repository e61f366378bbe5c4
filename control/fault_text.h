#pragma once

#include <string>

#include "dataplane/fault/fault_rule.h"

namespace softrnic::control {

// A RULE as a user writes it.
struct FaultText {
  // Throws EINVAL, with the remedy.
  static FaultText parse(std::string_view text);

  bool suits(bool is_iwarp) const;

  link::FaultRule rule;
  std::string device;  // Empty: all.
};

}  // namespace softrnic::control
