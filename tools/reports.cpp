// `devices`, `route` and `stat`: the daemon's reports, as JSON or for people.

#include <net/if.h>

#include <nlohmann/json.hpp>

#include "control/client.h"
#include "control/installation.h"
#include "tools/commands.h"

namespace softrnic::tools {
namespace {

using Json = nlohmann::ordered_json;
using control::Client;

// Those named, else those of the run that we are in, else the fabric's, else the host-only device.
std::unique_ptr<Client> meet_devices(const Selection& selection) {
  const control::FabricDirectory directory(selection.fabric);
  const char* inherited =
      selection.names_devices() ? nullptr : std::getenv(control::kDevicesVariable);
  auto client =
      selection.names_devices() || inherited != nullptr ? nullptr : Client::visit(directory);
  if (client) return client;
  return Client::join(directory, inherited != nullptr ? inherited : selection.encoded_specs(),
                      control::Installation::of_command().command());
}

// Sets `scope` if the text names a netdev.
wire::Gid parse_address(const std::string& text, uint32_t& scope) {
  const size_t percent = text.find('%');
  const auto ip = wire::Gid::parse(text.substr(0, percent));
  if (!ip) fail(EINVAL, "'{}' is not an IP address: give one such as 192.0.2.1", text);
  if (percent != std::string::npos) {
    scope = ::if_nametoindex(&text[percent + 1]);
    if (scope == 0) fail(ENODEV, "there is no netdev {}: `ip link` lists them", &text[percent + 1]);
  }
  return *ip;
}

template <typename Request>
Json fetch_report(Client& client, const Request& request) try {
  const auto reply = client.exchange(control::Message::of(request));
  const int file = reply.fds.at(0).get();
  std::string text(check(::lseek(file, 0, SEEK_END), "read the report"), '\0');
  check(::pread(file, text.data(), text.size(), 0), "read the report");
  client.leave();
  return Json::parse(text);
} catch (const Error&) {
  client.leave();
  throw;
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

void print_devices(const Selection& selection, bool as_json) {
  Json report = fetch_report(*meet_devices(selection), control::Describe{});
  report.erase("listeners");
  report.erase("connections");
  for (Json& device : report["devices"]) {
    for (const char* field : {"links", "counters", "queues"}) device.erase(field);
    if (!as_json) print_device(device);
  }
  if (as_json) fmt::print("{}\n", report.dump(2));
}

void print_route(const Selection& selection, const RouteQuestion& question, bool as_json) {
  control::DescribeRoute request{.tos = static_cast<uint8_t>(question.tos)};
  if (!question.source.empty()) request.source = parse_address(question.source, request.scope);
  request.destination = parse_address(question.destination, request.scope);
  if (request.scope == 0 && request.destination.is_link_local()) {
    fail(EINVAL, "{0} is link-local, and needs its netdev: write {0}%NETDEV", question.destination);
  }
  const Json route = fetch_report(*meet_devices(selection), request);
  if (as_json) return fmt::print("{}\n", route.dump(2));
  for (const auto& field : route.items())
    fmt::print("{:<12} {}\n", field.key(), field.value().is_null() ? "-" : text(field.value()));
}

void print_counters(const std::string& fabric, bool as_json) {
  const control::FabricDirectory directory(fabric);
  const auto client = Client::visit(directory);
  if (!client) {
    fail(ENOENT, "fabric '{}' is not running: ask while a program runs under `softrnic run`",
         directory.fabric());
  }
  const Json report = fetch_report(*client, control::Describe{});
  if (as_json) return fmt::print("{}\n", report.dump(2));
  for (const Json& device : report["devices"]) print_device_counters(device);
}

}  // namespace softrnic::tools
