#include "tools/interop/results.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tools/ladder/markup.h"

namespace softrnic::interop {
namespace {

using Json = nlohmann::ordered_json;
using ladder::escaped;

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

std::string data_url(std::string_view bytes) {
  std::string url = "data:application/vnd.tcpdump.pcap,";
  for (const unsigned char byte : bytes) url += fmt::format("%{:02x}", byte);
  return url;
}

std::string failure_section(const Results& results, const Outcome& outcome,
                            std::filesystem::path file) {
  std::string name = outcome.test->name;
  std::ranges::replace(name, '/', '.');
  file.replace_extension(name + ".pcap");
  const std::string pcap = outcome.timeline.pcap();
  ladder::write_file(file, pcap);
  return fmt::format(R"(<h2 id="{0}">{0}</h2><table>
<tr><th>Rule</th><td>{1}</td></tr>
<tr><th>Expected</th><td>{2}</td></tr>
<tr><th>Observed</th><td class="bad">{3}</td></tr>
<tr><th>Packets</th><td><a download="{4}" href="{5}">{4}</a></td></tr></table>
{6})",
                     escaped(outcome.test->name), escaped(outcome.test->rule),
                     escaped(outcome.expected), escaped(outcome.observed),
                     escaped(file.filename().native()), data_url(pcap),
                     draw_svg({"tester", results.subject.name}, outcome.timeline.ladder()));
}

std::string table_row(const Outcome& outcome) {
  const std::string name = escaped(outcome.test->name);
  const bool has_failed = outcome.verdict == Verdict::kFail;
  const bool has_passed = outcome.verdict == Verdict::kPass;
  return fmt::format(R"(<tr><td>{}</td><td class="verdict {}">{}</td><td>{}{}</td></tr>)"
                     "\n",
                     has_failed ? fmt::format(R"(<a href="#{0}">{0}</a>)", name) : name,
                     has_failed   ? "bad"
                     : has_passed ? "good"
                                  : "quiet",
                     outcome.verdict_name(), escaped(outcome.test->rule),
                     has_failed || has_passed ? ""
                                              : fmt::format(R"(<br><span class="quiet">{}</span>)",
                                                            escaped(outcome.observed)));
}

}  // namespace

std::string Results::title() const {
  return fmt::format("{} at {}: {}, vendor {:#x}, part {}, firmware {}", subject.name, address,
                     traits_of(subject.transport).title, subject.vendor, subject.part,
                     subject.firmware.empty() ? "unknown" : subject.firmware);
}

std::string Results::summary() const {
  return fmt::format("{} pass, {} fail, {} not supported, {} not run", count(Verdict::kPass),
                     count(Verdict::kFail), count(Verdict::kNotSupported), count(Verdict::kNotRun));
}

std::string to_text(const Outcome& outcome) {
  std::string head = fmt::format("{:<13}  {}", outcome.verdict_name(), outcome.test->name);
  if (outcome.verdict == Verdict::kPass) return head;
  if (outcome.verdict != Verdict::kFail) return fmt::format("{}: {}", head, outcome.observed);
  return fmt::format("{0}\n{1:10}rule      {2}\n{1:10}expected  {3}\n{1:10}observed  {4}", head, "",
                     outcome.test->rule, outcome.expected, outcome.observed);
}

std::string to_json(const Results& results) {
  const Subject& subject = results.subject;
  Json json{{"peer",
             {{"address", results.address},
              {"device", subject.name},
              {"transport", traits_of(subject.transport).name},
              {"vendor", subject.vendor},
              {"part", subject.part},
              {"firmware", subject.firmware}}}};
  for (size_t verdict = 0; verdict < kVerdictNames.size(); ++verdict) {
    json["counts"][kVerdictNames[verdict]] = results.count(static_cast<Verdict>(verdict));
  }
  json["cases"] = Json::array();
  for (const Outcome& outcome : results.outcomes) {
    Json entry{{"name", outcome.test->name},
               {"rule", outcome.test->rule},
               {"verdict", outcome.verdict_name()},
               {"seconds", seconds(outcome.duration)}};
    if (outcome.verdict == Verdict::kFail) entry["expected"] = outcome.expected;
    if (outcome.verdict != Verdict::kPass)
      entry[outcome.verdict == Verdict::kFail ? "observed" : "reason"] = outcome.observed;
    json["cases"].push_back(entry);
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string to_json(const std::vector<Case>& cases) {
  Json json = Json::array();
  for (const Case& test : cases) json.push_back({{"name", test.name}, {"rule", test.rule}});
  return json.dump(2);
}

std::string to_junit(const Results& results) {
  std::string xml =
      fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites><testsuite name="{}" tests="{}" failures="{}" errors="0" skipped="{}">
)",
                  escaped(results.title()), results.outcomes.size(), results.count(Verdict::kFail),
                  results.count(Verdict::kNotSupported) + results.count(Verdict::kNotRun));
  for (const Outcome& outcome : results.outcomes) {
    const std::string& name = outcome.test->name;
    xml += fmt::format(R"(<testcase classname="{}" name="{}" time="{:.3f}">)",
                       name.substr(0, name.find('/')), name.substr(name.find('/') + 1),
                       seconds(outcome.duration));
    if (outcome.verdict == Verdict::kFail) {
      xml += fmt::format(R"(<failure message="expected {}; observed {}">{}</failure>)",
                         escaped(outcome.expected), escaped(outcome.observed),
                         escaped(outcome.test->rule));
    } else if (outcome.verdict != Verdict::kPass) {
      xml += fmt::format(R"(<skipped message="{}: {}"/>)", outcome.verdict_name(),
                         escaped(outcome.observed));
    }
    xml += "</testcase>\n";
  }
  return xml + "</testsuite></testsuites>\n";
}

void write_html(const Results& results, const std::string& path) {
  std::string failures;
  std::string rows;
  for (const Outcome& outcome : results.outcomes) {
    if (outcome.verdict == Verdict::kFail) failures += failure_section(results, outcome, path);
    rows += table_row(outcome);
  }
  const std::string body =
      fmt::format("<p>{}</p><p><b>{}</b></p>\n{}<h2>All cases</h2><table>\n{}</table>\n",
                  escaped(results.title()), results.summary(), failures, rows);
  ladder::write_file(path, ladder::html_page("Interoperability of " + results.subject.name, body));
}

}  // namespace softrnic::interop
