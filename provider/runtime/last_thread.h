#pragma once

// A process ends with its last thread, also if main() has called pthread_exit(). Our threads must
// not keep it alive. While a thread that has opened a device lives, nothing needs doing. Once one
// has ended, a thread of ours watches for the end of all the others, and then calls exit(0).

#include <functional>

#include "base/time.h"

namespace softrnic::provider::last_thread {

// The calling thread has made us start a thread.
void note_user() noexcept;

// These tell our threads from the program's. The first pair is called by the thread itself.
void note_own_thread() noexcept;
void forget_own_thread() noexcept;
// Runs `start_port`, and counts the threads that it and DPDK start as ours.
void note_port_threads(const std::function<void()>& start_port);

void stop_watching(Instant give_up) noexcept;

}  // namespace softrnic::provider::last_thread
