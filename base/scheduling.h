#pragma once

#include <sys/types.h>

namespace softrnic {

// Lets the calling thread run on any CPU, whatever it has inherited.
void unpin_thread() noexcept;

// For a thread that sleeps often and must then run at once, though others spin on every core.
void ask_for_prompt_wakeups() noexcept;

// Whether a thread of this process is running, or waiting for a core.
bool is_runnable(pid_t thread) noexcept;

}  // namespace softrnic
