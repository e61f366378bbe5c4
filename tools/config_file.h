#pragma once

#include "control/device_spec.h"

namespace softrnic::tools {

// Reads the [[device]] tables of a TOML file. An error names the file and the line.
std::vector<control::DeviceSpec> read_config_file(const std::string& path);

}  // namespace softrnic::tools
