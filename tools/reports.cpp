// `devices` and `stat`: the daemon's report, as JSON or for people.

#include <nlohmann/json.hpp>

#include "control/client.h"
#include "control/installation.h"
#include "tools/commands.h"

namespace softrnic::tools {
namespace {

using Json = nlohmann::ordered_json;
using control::Client;

Json fetch_report(Client& client) {
  const auto reply = client.exchange(control::Message::of(control::Describe{}));
  const int file = reply.fds.at(0).get();
  std::string text(check(::lseek(file, 0, SEEK_END), "read the report"), '\0');
  check(::pread(file, text.data(), text.size(), 0), "read the report");
  client.leave();
  return Json::parse(text);
}

std::string text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void print_device(const Json& device) {
  fmt::print("{}: {}, {}, GUID {}\n", text(device["name"]), text(device["transport"]),
             text(device["link"]), text(device["guid"]));
  for (const Json& port : device["ports"]) {
    fmt::print("  port {}{}: {}, MTU {}\n", text(port["port"]),
               port["netdev"].is_null() ? "" : " on " + text(port["netdev"]), text(port["state"]),
               text(port["mtu"]));
    for (const Json& gid : port["gids"]) {
      fmt::print("    GID {:<3} {} {:<28} {}\n", text(gid["index"]), text(gid["type"]),
                 text(gid["address"]), text(gid["netdev"]));
    }
  }
}

void print_device_counters(const Json& device) {
  fmt::print("{}\n  {:<6}", text(device["name"]), "link");
  for (const auto& column : device["links"].front().items()) fmt::print("{:>14}", column.key());
  for (const auto& link : device["links"].items()) {
    fmt::print("\n  {:<6}", link.key());
    for (const Json& value : link.value()) fmt::print("{:>14}", text(value));
  }
  fmt::print("\n");
  for (const auto& counter : device["counters"].items()) {
    if (counter.value() != 0) fmt::print("  {}: {}\n", counter.key(), text(counter.value()));
  }
}

}  // namespace

// Those named, else those of the run that we are in, else the fabric's, else the host-only device.
void print_devices(const Selection& selection, bool as_json) {
  const control::FabricDirectory directory(selection.fabric);
  const char* inherited =
      selection.names_devices() ? nullptr : std::getenv(control::kDevicesVariable);
  auto client =
      selection.names_devices() || inherited != nullptr ? nullptr : Client::visit(directory);
  if (!client) {
    client = Client::join(directory, inherited != nullptr ? inherited : selection.encoded_specs(),
                          control::Installation::of_command().command());
  }
  Json report = fetch_report(*client);
  for (Json& device : report["devices"]) {
    device.erase("links");
    device.erase("counters");
    if (!as_json) print_device(device);
  }
  if (as_json) fmt::print("{}\n", report.dump(2));
}

void print_counters(const std::string& fabric, bool as_json) {
  const control::FabricDirectory directory(fabric);
  const auto client = Client::visit(directory);
  if (!client) {
    fail(ENOENT, "fabric '{}' is not running: ask while a program runs under `softrnic run`",
         directory.fabric());
  }
  const Json report = fetch_report(*client);
  if (as_json) return fmt::print("{}\n", report.dump(2));
  for (const Json& device : report["devices"]) print_device_counters(device);
}

}  // namespace softrnic::tools
