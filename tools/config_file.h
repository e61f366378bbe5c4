#pragma once

#include "control/device_spec.h"

namespace softrnic::tools {

// Reads the [[device]] tables of a TOML file. An error names the file and the line.
std::vector<control::DeviceSpec> read_config_file(const std::string& path);

// It may be a pipe, as in --config <(...). `what` is for the errors.
std::string read_whole(const std::string& path, std::string_view what);

}  // namespace softrnic::tools
