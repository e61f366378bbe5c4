#pragma once

// Where a program's thread enters the provider. Exceptions stop here, and become what a verb's
// manual page promises. A call that succeeds leaves errno as it was.

#include "base/error.h"
#include "base/keep_errno.h"
#include "base/log.h"
#include "base/no_wait.h"
#include "provider/check/misuse.h"
#include "provider/runtime/device_work.h"

namespace softrnic::provider {

// Programs find a device's limits by asking for too much, so those failures are not worth a
// warning.
enum class Failure : uint8_t { kExplained, kQuiet };

// For a verb that returns 0 or an errno value.
template <typename Action>
int status_of(std::string_view verb, Action action,
              Failure failure = Failure::kExplained) noexcept {
  const DeviceWork device_work;
  try {
    const KeepErrno keep_errno;
    action();
    return 0;
  } catch (const std::exception& error) {
    const int code = errno_from_current_exception();
    const bool is_quiet = failure == Failure::kQuiet || code == EOPNOTSUPP;
    log::at(is_quiet ? log::Level::kInfo : log::Level::kWarn, "{}: {}", verb, error.what());
    return errno = code;
  }
}

// For a verb that returns an object, or null with errno set.
template <typename Make>
auto object_of(std::string_view verb, Make make, Failure failure = Failure::kExplained) noexcept {
  decltype(make()) object = nullptr;
  status_of(verb, [&] { object = make(); }, failure);
  return object;
}

// Lasts as long as a verb that posts, polls or arms. Those throw nothing and never wait.
class DataPathCall {
 public:
  DataPathCall() noexcept { NoWait::enter(); }
  DataPathCall(const DataPathCall&) = delete;
  DataPathCall& operator=(const DataPathCall&) = delete;
  ~DataPathCall() {
    NoWait::leave();
    checker::flush_reports();
  }

 private:
  KeepErrno keep_errno_;
  DeviceWork device_work_;
};

inline void require_known(uint64_t bits, uint64_t known, std::string_view what) {
  if ((bits & ~known) != 0) fail(EOPNOTSUPP, "{} {:#x} is not supported", what, bits & ~known);
}

}  // namespace softrnic::provider
