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
  for (control::DeviceSpec& spec : specs) {
    if (spec.profile.file.empty()) continue;
    const std::string devinfo = read_whole(spec.profile.file, "profile");
    try {
      spec.profile = control::Profile::from_devinfo(devinfo);
    } catch (const Error& error) {
      fail(EINVAL, "{} is no profile: {}", spec.profile.file, error.what());
    }
  }
  if (specs.empty()) return {};
  return encode_specs(control::decode_specs(encode_specs(specs)));
}

}  // namespace softrnic::tools
