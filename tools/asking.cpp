#include "tools/asking.h"

namespace softrnic::tools {

std::unique_ptr<control::Client> visit_fabric(const std::string& fabric) {
  const control::FabricDirectory directory(fabric);
  auto client = control::Client::visit(directory);
  if (client) return client;
  fail(ENOENT, "fabric '{}' is not running: ask while a program runs under `softrnic run`",
       directory.fabric());
}

Json fetch_report(control::Client& client, const control::Message& request) {
  const auto reply = client.exchange(request);
  const int file = reply.fds.at(0).get();
  std::string report(check(::lseek(file, 0, SEEK_END), "read the report"), '\0');
  check(::pread(file, report.data(), report.size(), 0), "read the report");
  return Json::parse(report);
}

std::string text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void print_json(const Json& value) {
  fmt::print("{}\n", value.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace softrnic::tools
