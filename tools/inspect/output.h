#pragma once

#include "tools/inspect/report.h"

namespace softrnic::inspect {

std::string to_text(const Report& report);
std::string to_json(const Report& report);
std::string to_html(const Report& report, const std::string& file);

}  // namespace softrnic::inspect
