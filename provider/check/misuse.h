#pragma once

// How --strict tells of a program's mistake.

#include <array>
#include <cstdlib>
#include <string>

#include "base/log.h"
#include "control/client.h"

namespace softrnic::provider::watch {

inline bool is_strict() noexcept {
  static const bool is_asked_for = std::getenv(control::kStrictVariable) != nullptr;
  return is_asked_for;
}

// A trace, too, looks at an object after the call that destroyed it.
inline bool keeps_memory() noexcept { return is_strict() || log::enabled(log::Level::kTrace); }

class Backtrace {
 public:
  // Empty without --strict.
  static Backtrace here() noexcept;

  // The first frame outside softrnic and libibverbs, and all from there on, one on a line.
  std::string caller() const;
  std::string to_string() const;

 private:
  std::array<void*, 24> frames_{};
};

// Writes the mistake and the current call to stderr, then the call in which the object was
// `earlier`
// ("posted"), and makes the run fail.
void report(std::string_view mistake, std::string_view earlier = {}, const Backtrace& where = {});

}  // namespace softrnic::provider::watch
