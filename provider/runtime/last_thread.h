#pragma once

// A process ends with its last thread, also if main() has called pthread_exit(). Our threads must
// not keep it alive. While a thread that has opened a device lives, nothing needs doing. Once one
// has ended, a thread of ours watches for the end of all the others, and then calls exit(0).

#include "base/time.h"

namespace softrnic::provider::last_thread {

// The calling thread has made us start a thread.
void note_user() noexcept;

void stop_watching(Instant give_up) noexcept;

}  // namespace softrnic::provider::last_thread
