#pragma once

#include <array>
#include <string_view>

#include "base/error.h"

namespace softrnic::control {

// Starts the first message between two of softrnic's processes, in every release alike. After an
// upgrade they may differ, and then share neither messages nor the layout of memory.
struct Release {
  uint32_t protocol = 3;  // It rises with each change to the messages or to the shared memory.
  std::array<char, 28> version{SOFTRNIC_VERSION};

  // `ours` and `theirs` name the two programs.
  void require_own(std::string_view ours, std::string_view theirs) const {
    const Release own;
    if (protocol == own.protocol && version == own.version) return;
    const std::string_view other(version.data(), version.size());
    fail(EPROTO,
         "{} is softrnic {} (protocol {}), and {} is {} (protocol {}): end the fabric's programs, "
         "or use another --fabric",
         ours, own.version.data(), own.protocol, theirs, other.substr(0, other.find('\0')),
         protocol);
  }
};

}  // namespace softrnic::control
