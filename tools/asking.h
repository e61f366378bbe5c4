#pragma once

// Questions to a fabric's daemon, whose answers are JSON.

#include <nlohmann/json.hpp>

#include "control/client.h"

namespace softrnic::tools {

using Json = nlohmann::ordered_json;

// Throws if the fabric is not running.
std::unique_ptr<control::Client> visit_fabric(const std::string& fabric);
Json fetch_report(control::Client& client, const control::Message& request);
// A string without its quotes.
std::string text(const Json& value);
void print_json(const Json& value);

}  // namespace softrnic::tools
