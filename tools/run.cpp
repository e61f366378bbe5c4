// `run` and `env`: the variables that give a program its devices.

#include <nlohmann/json.hpp>

#include "control/client.h"
#include "control/installation.h"
#include "tools/child.h"
#include "tools/commands.h"

namespace softrnic::tools {
namespace {

using Environment = std::vector<std::pair<const char*, std::string>>;

// A colon-separated list, with `item` before what it has now.
std::string with_item(const char* variable, const std::string& item) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return item;
  const bool has_it = fmt::format(":{}:", value).find(":" + item + ":") != std::string::npos;
  return has_it ? value : item + ":" + value;
}

Environment environment_for(const control::FabricDirectory& directory, const std::string& specs) {
  const auto installation = control::Installation::of_command();
  const std::filesystem::path shim = installation.shim();
  if (!std::filesystem::exists(shim))
    fail(ENOENT, "{} is missing: install softrnic again", shim.native());
  if (shim.native().find_first_of(":;") != std::string::npos) {
    fail(EINVAL, "a path with ':' or ';' in it cannot be preloaded: move {}",
         shim.parent_path().native());
  }
  Environment environment{{control::kDevicesVariable, specs},
                          {control::kFabricVariable, directory.fabric()},
                          {"RDMAV_DRIVERS", with_item("RDMAV_DRIVERS", installation.driver())}};
  // LD_PRELOAD has no way to quote a space, but the search path needs none.
  const bool has_space = shim.native().find(' ') != std::string::npos;
  environment.emplace_back("LD_PRELOAD",
                           with_item("LD_PRELOAD", has_space ? shim.filename() : shim));
  if (has_space)
    environment.emplace_back("LD_LIBRARY_PATH", with_item("LD_LIBRARY_PATH", shim.parent_path()));
  if (std::getenv("SOFTRNIC_RUNTIME_DIR") != nullptr) {
    environment.emplace_back("SOFTRNIC_RUNTIME_DIR",
                             std::filesystem::path(directory.path()).parent_path());
  }
  return environment;
}

std::string quoted_if_needed(const std::string& value) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::strchr("=,./:_-+%@", c) != nullptr;
  };
  if (std::ranges::all_of(value, is_plain)) return value;
  std::string quoted = "'";
  for (const char c : value) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

// The daemon knows its client by process, so the devices stay until the command has ended.
int run(const std::string& fabric, const std::string& specs,
        const std::vector<std::string>& command) {
  const control::FabricDirectory directory(fabric);
  const Environment environment = environment_for(directory, specs);
  const auto client =
      control::Client::join(directory, specs, control::Installation::of_command().command());
  for (const auto& [name, value] : environment) ::setenv(name, value.c_str(), 1);

  const int status = exec(command);
  client->leave();
  return status;
}

void print_environment(const Selection& selection, EnvFormat format) {
  nlohmann::ordered_json json;
  for (const auto& [name, value] :
       environment_for(control::FabricDirectory(selection.fabric), selection.encoded_specs())) {
    json[name] = value;
    if (format == EnvFormat::kJson) continue;
    fmt::print("{}{}={}\n", format == EnvFormat::kExport ? "export " : "", name,
               quoted_if_needed(value));
  }
  if (format == EnvFormat::kJson) fmt::print("{}\n", json.dump(2));
}

}  // namespace softrnic::tools
