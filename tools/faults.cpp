// `fault`: the rules of a running fabric.

#include "control/fault_text.h"
#include "tools/asking.h"
#include "tools/commands.h"

namespace softrnic::tools {

void add_faults(const std::string& fabric, const std::vector<std::string>& rules, uint64_t seed) {
  for (const std::string& rule : rules) control::FaultText::parse(rule);
  const auto daemon = visit_fabric(fabric);
  for (const std::string& rule : rules)
    daemon->exchange(control::Message::of(control::AddFault{seed}, control::bytes_of_text(rule)));
}

void print_faults(const std::string& fabric, bool as_json) {
  const Json report =
      fetch_report(*visit_fabric(fabric), control::Message::of(control::ListFaults{}));
  if (as_json) return print_json(report);
  for (const Json& fault : report["faults"]) {
    fmt::print("{}: {} injected, for the {}\n", text(fault["rule"]), text(fault["injected"]),
               text(fault["scope"]));
  }
}

void clear_faults(const std::string& fabric) { visit_fabric(fabric)->call(control::ClearFaults{}); }

}  // namespace softrnic::tools
