#include "provider/cm_reader.h"

#include "base/fd.h"
#include "base/scheduling.h"

namespace softrnic::provider {
namespace {

constexpr Duration kReaderPatience = 100ms;

}  // namespace

void CmReader::begin_fetch() noexcept {
  thread_ = ::gettid();
  busy_until_ = kNever;
}

void CmReader::end_fetch() noexcept { busy_until_ = Clock::now() + kReaderPatience; }

void CmReader::let_settle(int fd) const noexcept {
  const pid_t thread = thread_;
  if (thread == 0 || thread == ::gettid() || (::fcntl(fd, F_GETFL) & O_NONBLOCK) != 0) return;
  std::array<pollfd, 1> events{{{fd, POLLIN}}};
  for (const Instant give_up = Clock::now() + kReaderPatience; Clock::now() < give_up;) {
    if (sys::poll_until(events, {}) <= 0) {
      const Instant until = busy_until_;
      if (until != kNever && (Clock::now() >= until || !is_runnable(thread))) return;
    }
    sys::poll_until({}, Clock::now() + 50us);
  }
}

}  // namespace softrnic::provider
