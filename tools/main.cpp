#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "control/client.h"
#include "tools/commands.h"

namespace softrnic::tools {
namespace {

constexpr int kUsageStatus = 2;
constexpr int kRunFailedStatus = 125;  // As with env(1), so that it differs from most commands'.

constexpr const char* kSpecHelp = R"(A SPEC is comma-separated key=value:
  netdev=NAME        the netdev of a port; repeat it for more ports (none: host-only)
  transport=NAME     roce or iwarp
  link=socket|dpdk   UDP or TCP sockets, or DPDK: af_packet on the netdev unless devargs is given
  roce=v2|v1|both    the RoCE versions; v1 on a netdev needs link=dpdk
  mpa=2|1, crc=1|0, markers=0|1, rtr=write|read|send|none   for iWARP
  name=NAME          the device's name (roce0 if host-only, else roce_NETDEV)
  addr=IP/LENGTH     an address for the TAP twin of a devargs port; may repeat
  devargs=ARGS       DPDK device arguments; comes last, and netdev names the TAP twin

Examples:
  softrnic run -- sh -c 'ibv_rc_pingpong -g 0 & sleep 0.3; ibv_rc_pingpong -g 0 127.0.0.1'
  softrnic run --device netdev=eth0 -- rping -s
  softrnic run --device netdev=eth0,link=dpdk -- ib_write_bw -R)";

struct Options {
  Selection selection;
  std::vector<std::string> command;
  RouteQuestion route;
  std::string group;
  bool json = false;
  bool exported = false;
  bool on_demand = false;
};

void add_fabric_option(CLI::App& command, Options& options) {
  command
      .add_option("--fabric", options.selection.fabric, "Keeps apart from runs with another name")
      ->type_name("NAME")
      ->envname(control::kFabricVariable);
}

CLI::App& add_command(CLI::App& app, const char* name, const char* summary, Options& options) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command
      .add_option("--device", options.selection.devices,
                  "A device; may repeat (default: host-only)")
      ->type_name("SPEC")
      ->allow_extra_args(false);
  command.add_option("--config", options.selection.config_file, "A TOML file of [[device]] tables")
      ->type_name("FILE")
      ->check(
          [](const std::string& path) { return path.empty() ? "give the path of a file" : ""; });
  add_fabric_option(command, options);
  command.footer(kSpecHelp);
  return command;
}

void describe_commands(CLI::App& app, Options& options) {
  app.set_version_flag("--version", "softrnic " SOFTRNIC_VERSION);
  app.require_subcommand(0, 1);
  app.footer("`softrnic SUBCOMMAND --help` says more. To start: softrnic run -- ibv_devinfo");

  add_command(app, "run", "Runs a command with RDMA devices: run [OPTIONS] -- COMMAND [ARG]...",
              options)
      .prefix_command();

  add_command(app, "devices", "Lists devices, with their ports and GIDs", options)
      .add_flag("--json", options.json, "Prints JSON");

  CLI::App& route = add_command(app, "route", "Shows which device reaches an address", options);
  route
      .add_option("DEST", options.route.destination, "An IP address; link-local ones take %NETDEV")
      ->required();
  route.add_option("--from", options.route.source, "The source address")->type_name("SRC");
  route.add_option("--tos", options.route.tos, "The type of service")
      ->type_name("N")
      ->check(CLI::Range(0, 255).description(""));
  route.add_flag("--json", options.json, "Prints JSON");

  CLI::App& stat = *app.add_subcommand("stat", "Shows the counters of a running fabric");
  add_fabric_option(stat, options);
  stat.add_flag("--json", options.json, "Prints JSON");

  CLI::App& env = add_command(
      app, "env", "Prints the variables that `run` sets, for an IDE or a service", options);
  env.add_flag("--export", options.exported, "Prints them for a shell's eval")
      ->excludes(env.add_flag("--json", options.json, "Prints JSON"));

  CLI::App& daemon =
      add_command(app, "daemon", "Keeps devices up between programs, until a signal", options);
  daemon.add_option("--group", options.group, "Admits the members of a Unix group")
      ->type_name("GROUP");
  daemon.add_flag("--on-demand", options.on_demand)->group("");
}

int dispatch(const std::string& name, const Options& options) {
  const Selection& selection = options.selection;
  if (name == "run") return run(selection, options.command);
  if (name == "devices") print_devices(selection, options.json);
  if (name == "route") print_route(selection, options.route, options.json);
  if (name == "stat") print_counters(selection.fabric, options.json);
  if (name == "env") {
    const EnvFormat plain = options.exported ? EnvFormat::kExport : EnvFormat::kPlain;
    print_environment(selection, options.json ? EnvFormat::kJson : plain);
  }
  if (name == "daemon" && options.on_demand) serve_on_demand(selection.fabric);
  if (name == "daemon" && !options.on_demand) serve(selection, options.group);
  check(std::fflush(stdout), "write the output");
  return EXIT_SUCCESS;
}

// The command is all that follows `--`, or the first word that is no option of ours.
void parse(CLI::App& app, std::span<char*> words, Options& options) {
  const auto dashes = std::ranges::find(words, std::string_view("--"));
  app.parse(static_cast<int>(dashes - words.begin()), words.data());
  if (app.get_subcommands().empty()) throw CLI::RequiredError("a subcommand, such as run,");
  options.command = app.get_subcommands().front()->remaining();
  if (!options.command.empty() && options.command.front().starts_with('-')) {
    throw CLI::ParseError("there is no option " + options.command.front(), kUsageStatus);
  }
  if (dashes != words.end()) {
    options.command.insert(options.command.end(), dashes + (options.command.empty() ? 1 : 0),
                           words.end());
  }
  if (app.got_subcommand("run") == options.command.empty()) {
    throw CLI::ParseError(
        options.command.empty() ? "run needs a command after --" : "only run takes a command",
        kUsageStatus);
  }
}

int complain(std::string line, int status) {
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, '?');
  fmt::print(stderr, "softrnic: {}\n", line);
  return status;
}

int run_command_line(std::span<char*> words) {
  CLI::App app("An RDMA NIC in user space, for unmodified libibverbs and librdmacm programs",
               "softrnic");
  Options options;
  describe_commands(app, options);
  try {
    parse(app, words, options);
    return dispatch(app.get_subcommands().front()->get_name(), options);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return complain(fmt::format("{}: see `softrnic --help`", error.what()), kUsageStatus);
  } catch (const std::exception& error) {
    return complain(error.what(), app.got_subcommand("run") ? kRunFailedStatus : EXIT_FAILURE);
  }
}

}  // namespace
}  // namespace softrnic::tools

int main(int argc, char** argv) try {
  return softrnic::tools::run_command_line({argv, static_cast<size_t>(argc)});
} catch (...) {
  return EXIT_FAILURE;  // Not even the complaint could be written.
}
