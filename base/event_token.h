#pragma once

#include "base/fd.h"

namespace softrnic {

// Makes a descriptor readable exactly while an event queue is not empty. The events themselves
// stay with the queue's owner, who can then withdraw or move them, which a pipe would not allow.
class EventToken {
 public:
  EventToken();

  // A descriptor for the program, which may close it, poll it and make it non-blocking.
  Fd make_reader() const { return duplicate(reader_.get()); }

  // Call for every event: replacing the token wakes edge-triggered pollers.
  void renew() noexcept;
  void withdraw() noexcept;

 private:
  Fd reader_;
  Fd writer_;
  bool present_ = false;
};

// Waits on a reader the way a read() would: it honours O_NONBLOCK and SA_RESTART, and is a
// cancellation point. Returns 0 or an errno value, ENODEV when the queue's owner is gone.
int wait_for_token(int reader);

}  // namespace softrnic
