#include "tools/inspect/inspector.h"
#include "tools/inspect/output.h"
#include "tools/ladder/markup.h"
#include "tools/modules.h"

#include <filesystem>

#include "base/error.h"

namespace softrnic::inspect {

int softrnic_inspect(const tools::InspectOptions& options) {
  if (std::error_code ignored; std::filesystem::equivalent(options.file, options.html, ignored)) {
    fail(EINVAL, "--html would overwrite the capture: give it another file");
  }
  const Report report = read_capture(options.file, !options.html.empty());
  fmt::print("{}", options.as_json ? to_json(report) : to_text(report));
  if (!options.html.empty()) {
    ladder::write_file(options.html,
                       to_html(report, std::filesystem::path(options.file).filename()));
  }
  return report.damage || report.count(Finding::kBadCrc) > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace softrnic::inspect
