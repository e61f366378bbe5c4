#pragma once

#include <sys/eventfd.h>

#include "base/fd.h"

namespace softrnic {

// Ends the sleep of a thread that polls fd(). Any thread of the process may call signal(), which
// cannot fail or block.
class Wakeup {
 public:
  Wakeup()
      : fd_(make_private(
            Fd(check(static_cast<int>(::syscall(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK)),
                     "create an eventfd")))) {}

  int fd() const noexcept { return fd_.get(); }
  void signal() const noexcept {
    const uint64_t one = 1;
    sys::write(fd(), &one, sizeof one);
  }
  void clear() const noexcept {
    uint64_t count = 0;
    sys::read(fd(), &count, sizeof count);
  }

 private:
  Fd fd_;
};

}  // namespace softrnic
