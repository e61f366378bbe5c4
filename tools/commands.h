#pragma once

// The subcommands. One that fails throws a line for the user.

#include <string>
#include <vector>

namespace softrnic::tools {

// The options that say which devices, in which fabric.
struct Selection {
  std::string fabric;
  std::vector<std::string> devices;
  std::string config_file;

  bool names_devices() const { return !devices.empty() || !config_file.empty(); }
  // Checked, and in the form of SOFTRNIC_DEVICES. Empty if it names none.
  std::string encoded_specs() const;
};

// Addresses as `ip` takes them. A link-local one ends in %NETDEV.
struct RouteQuestion {
  std::string destination;
  std::string source;
  unsigned tos = 0;
};

enum class EnvFormat : uint8_t { kPlain, kExport, kJson };

// Becomes the command. It returns only if that cannot be run, with the status that a shell gives.
int run(const Selection& selection, const std::vector<std::string>& command);
void print_environment(const Selection& selection, EnvFormat format);
void print_devices(const Selection& selection, bool as_json);
void print_route(const Selection& selection, const RouteQuestion& question, bool as_json);
void print_counters(const std::string& fabric, bool as_json);

// In the foreground, until a signal. With a group, its members may use the fabric too.
void serve(const Selection& selection, const std::string& group);
// For a client that has claimed the fabric's folder: detaches, and ends after the last client.
void serve_on_demand(const std::string& fabric);

}  // namespace softrnic::tools
