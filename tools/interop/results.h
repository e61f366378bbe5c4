#pragma once

#include "tools/interop/case.h"

namespace softrnic::interop {

struct Outcome {
  const Case* test = nullptr;
  Verdict verdict = Verdict::kPass;
  std::string expected;  // Of a failure.
  std::string observed;  // Of a failure, or else the reason why it did not run.
  Duration duration{};
  Timeline timeline;

  std::string_view verdict_name() const { return kVerdictNames[static_cast<size_t>(verdict)]; }
};

struct Results {
  std::string address;
  Subject subject;
  std::vector<Outcome> outcomes;

  size_t count(Verdict verdict) const {
    return std::ranges::count(outcomes, verdict, &Outcome::verdict);
  }
  std::string title() const;
  std::string summary() const;
};

std::string to_text(const Outcome& outcome);
std::string to_json(const Results& results);
std::string to_json(const std::vector<Case>& cases);
std::string to_junit(const Results& results);
// The capture of each failure goes into the page, and beside it as STEM.GROUP.CASE.pcap.
void write_html(const Results& results, const std::string& path);

}  // namespace softrnic::interop
