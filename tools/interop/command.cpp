// `interop test`: chooses the cases, plays them and reports.

#include <fnmatch.h>

#include <filesystem>

#include "tools/interop/results.h"
#include "tools/ladder/markup.h"
#include "tools/modules.h"

namespace softrnic::interop {
namespace {

// A pattern is a name, a group, or either with wildcards.
bool matches(const std::string& pattern, const Case& test) {
  return ::fnmatch(pattern.c_str(), test.name.c_str(), FNM_LEADING_DIR) == 0;
}

bool matches_any(const std::vector<std::string>& patterns, const Case& test) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return matches(pattern, test); });
}

void check_patterns(const std::vector<std::string>& patterns, const std::vector<Case>& cases) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(cases, [&](const Case& test) { return matches(pattern, test); })) {
      fail(EINVAL, "no case matches '{}': `softrnic interop test --list` names them", pattern);
    }
  }
}

std::vector<Case> choose_cases(const tools::InteropOptions& options) {
  Cases cases;
  for (const auto add : {add_responder_cases, add_requester_cases, add_cm_cases, add_mpa_cases,
                         add_rdmap_cases, add_terminate_cases}) {
    add(cases);
  }
  check_patterns(options.only, cases.all);
  check_patterns(options.skipped, cases.all);
  std::erase_if(cases.all, [&](const Case& test) {
    return matches_any(options.skipped, test) ||
           (!options.only.empty() && !matches_any(options.only, test));
  });
  return cases.all;
}

bool suits(const Case& test, const Subject& subject) {
  return (test.transport == Transport::kIwarp) == traits_of(subject.transport).runs_on_tcp;
}

// Once the server is lost, `loss` says how.
Outcome play(Site& site, const Case& test, std::string& loss) {
  Outcome outcome{&test};
  const auto end = [&](const Ending& ending) {
    outcome.verdict = ending.verdict;
    outcome.expected = ending.expected;
    outcome.observed = ending.observed;
    if (ending.verdict == Verdict::kFail) outcome.timeline.mark_failure(ending);
  };
  try {
    if (!loss.empty()) not_run(loss);
    if (!suits(test, site.subject()))
      not_supported(fmt::format("its device is {}", traits_of(site.subject().transport).title));
    Peer peer(site, outcome.timeline);
    test.play(peer);
  } catch (const Ending& ending) {
    end(ending);
  } catch (const ServerLost& error) {
    loss = fmt::format("the server is lost: {}", error.what());
    end({Verdict::kFail, "an answer from the server", loss});
  } catch (const Error& error) {
    end({Verdict::kFail, "no error on the way to the peer", error.what()});
  }
  outcome.duration = outcome.timeline.age();
  return outcome;
}

// So that a run is not wasted on a file that cannot be written.
void check_writable(const std::string& path) {
  if (path.empty()) return;
  const Fd file(check(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), "write " + path));
}

void list(const std::vector<Case>& cases, bool as_json) {
  if (as_json) return fmt::print("{}\n", to_json(cases));
  for (const Case& test : cases) fmt::print("{:<32} {}\n", test.name, test.rule);
}

int run(const tools::InteropOptions& options, std::vector<Case> cases) {
  const auto timeout =
      std::chrono::duration_cast<Duration>(std::chrono::duration<double>(options.timeout));
  Site site(options.address, options.port, options.device, timeout);
  if (options.only.empty())
    std::erase_if(cases, [&](const Case& test) { return !suits(test, site.subject()); });
  check_writable(options.junit);
  check_writable(options.html);
  Results results{options.address, site.subject()};
  std::FILE* progress = options.as_json ? stderr : stdout;
  fmt::print(progress, "{}\n", results.title());
  std::string loss;
  for (const Case& test : cases) {
    const Outcome& outcome = results.outcomes.emplace_back(play(site, test, loss));
    fmt::print(progress, "{:>3}/{}  {}\n", results.outcomes.size(), cases.size(), to_text(outcome));
    (void)std::fflush(progress);
  }
  site.channel().hang_up();
  fmt::print(progress, "{}\n", results.summary());
  if (options.as_json) fmt::print("{}\n", to_json(results));
  if (!options.junit.empty()) ladder::write_file(options.junit, to_junit(results));
  if (!options.html.empty()) write_html(results, options.html);
  return results.count(Verdict::kFail) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

int softrnic_interop_test(const tools::InteropOptions& options) {
  const auto cases = choose_cases(options);
  if (!options.lists) return run(options, cases);
  list(cases, options.as_json);
  return EXIT_SUCCESS;
}

}  // namespace softrnic::interop
