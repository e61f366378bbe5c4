// `stat`: what a running fabric has, and has counted.

#include <fstream>
#include <thread>

#include "tools/asking.h"
#include "tools/commands.h"

namespace softrnic::tools {
namespace {

using control::ListQps;

// Each engine answers for itself. One that is stopped is left out.
std::vector<ListQps::Qp> fetch_qps(control::Client& daemon) {
  const auto reply = daemon.exchange(control::Message::of(ListQps{}));
  std::vector<ListQps::Qp> qps;
  while (control::is_readable(reply.fds.at(0), 300ms)) {
    const auto part = control::receive(reply.fds.at(0));
    if (!part) break;
    for (ConstBytes rest = part->tail<ListQps>(); rest.size() >= sizeof(ListQps::Qp);
         rest = rest.subspan(sizeof(ListQps::Qp))) {
      qps.push_back(load<ListQps::Qp>(rest.data()));
    }
  }
  std::ranges::sort(qps, {}, &ListQps::Qp::number);
  return qps;
}

Json describe_qp(const ListQps::Qp& qp, const Json& device, const Json& pid) {
  constexpr std::array kStates{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  const std::map<int, const char*> types{{IBV_QPT_RC, "RC"},
                                         {IBV_QPT_UC, "UC"},
                                         {IBV_QPT_UD, "UD"},
                                         {IBV_QPT_XRC_SEND, "XRC_SEND"},
                                         {IBV_QPT_XRC_RECV, "XRC_RECV"}};
  return {{"qp", qp.number},
          {"device", device},
          {"pid", pid},
          {"type", types.at(qp.type)},
          {"state", kStates.at(qp.state)},
          {"peer_qp", qp.peer != 0 ? Json(qp.peer) : Json()},
          {"peer_address", qp.peer != 0 ? Json(to_text(qp.peer_address).data()) : Json()},
          {"queued_sends", qp.queued_sends},
          {"posted_receives", qp.posted_receives}};
}

Json gather(const std::string& fabric) {
  const auto daemon = visit_fabric(fabric);
  Json report = fetch_report(*daemon, control::Message::of(control::Describe{}));
  const auto qps = fetch_qps(*daemon);
  daemon->leave();

  std::map<int, Json> processes;
  report["qps"] = Json::array();
  for (Json& device : report["devices"]) {
    for (const Json& context : device["contexts"]) {
      const int pid = context["pid"];
      std::string name;
      std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), name);
      Json& process =
          processes.try_emplace(pid, Json{{"pid", pid}, {"command", name}}).first->second;
      process["devices"].push_back(device["name"]);
      for (const ListQps::Qp& qp : qps) {
        if (qp.context == context["slot"])
          report["qps"].push_back(describe_qp(qp, device["name"], pid));
      }
    }
    device.erase("contexts");
  }
  report["processes"] = Json::array();
  for (const auto& [pid, process] : processes) report["processes"].push_back(process);
  return report;
}

void print_table(std::string_view title, const Json& rows) {
  if (rows.empty()) return;
  const auto cell = [](const std::string& column, const Json& value) {
    if (column.ends_with("qp") && value.is_number())
      return fmt::format("{:#x}", value.get<unsigned>());
    return value.is_null() ? "-" : text(value);
  };
  std::map<std::string, size_t> widths;
  for (const Json& row : rows) {
    for (const auto& field : row.items()) {
      size_t& width = widths[field.key()];
      width = std::max({width, field.key().size(), cell(field.key(), field.value()).size()});
    }
  }
  fmt::print("{}\n", title);
  for (const auto& field : rows.front().items())
    fmt::print("  {:>{}}", field.key(), widths[field.key()]);
  for (const Json& row : rows) {
    fmt::print("\n");
    for (const auto& field : row.items())
      fmt::print("  {:>{}}", cell(field.key(), field.value()), widths[field.key()]);
  }
  fmt::print("\n");
}

void print_for_people(const Json& report) {
  for (const Json& device : report["devices"]) {
    Json links;
    for (const auto& link : device["links"].items()) {
      links.push_back({{"link", link.key()}});
      links.back().update(link.value());
    }
    print_table(text(device["name"]), links);
    for (const auto& counter : device["counters"].items()) {
      if (counter.value() != 0) fmt::print("  {}: {}\n", counter.key(), text(counter.value()));
    }
  }
  for (const char* part : {"processes", "qps", "listeners", "connections"})
    print_table(part, report[part]);
}

// The names of devices and links need no escaping.
void print_for_prometheus(const Json& report) {
  std::map<std::string, std::string> samples;
  for (const Json& device : report["devices"]) {
    const auto add = [&](const auto& counter, const std::string& more_labels) {
      const std::string name = fmt::format("softrnic_{}_total", counter.key());
      samples[name] += fmt::format("{}{{device={}{}}} {}\n", name, device["name"].dump(),
                                   more_labels, text(counter.value()));
    };
    for (const auto& counter : device["counters"].items()) add(counter, "");
    for (const auto& link : device["links"].items()) {
      for (const auto& counter : link.value().items())
        add(counter, fmt::format(R"(,link="{}")", link.key()));
    }
  }
  for (const auto& [name, lines] : samples) fmt::print("# TYPE {} counter\n{}", name, lines);
  for (const char* part : {"processes", "qps", "listeners", "connections"})
    fmt::print("# TYPE softrnic_{0} gauge\nsoftrnic_{0} {1}\n", part, report[part].size());
}

}  // namespace

void print_stat(const std::string& fabric, const StatOptions& options) {
  for (bool is_first = true; is_first || options.watches; is_first = false) {
    if (!is_first) std::this_thread::sleep_for(1s);
    const Json report = gather(fabric);
    if (options.as_json) {
      fmt::print("{}\n",
                 report.dump(options.watches ? -1 : 2, ' ', false, Json::error_handler_t::replace));
    } else if (options.as_prometheus) {
      print_for_prometheus(report);
    } else {
      if (options.watches) fmt::print("{}", ::isatty(STDOUT_FILENO) != 0 ? "\033[H\033[2J" : "\n");
      print_for_people(report);
    }
    check(std::fflush(stdout), "write the output");
  }
}

}  // namespace softrnic::tools
