#include "base/error.h"
#include "tools/commands.h"
#include "tools/config_file.h"

namespace softrnic::tools {

std::string Selection::encoded_specs() const {
  std::vector<control::DeviceSpec> specs;
  if (!config_file.empty()) specs = read_config_file(config_file);
  for (const std::string& text : devices) {
    if (text.empty())
      fail(EINVAL, "--device is empty: give a SPEC, such as netdev=eth0 or name=roce0");
    specs.push_back(control::DeviceSpec::parse(text));
  }
  if (specs.empty()) return {};
  return encode_specs(control::decode_specs(encode_specs(specs)));
}

}  // namespace softrnic::tools
