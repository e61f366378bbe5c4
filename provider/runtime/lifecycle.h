#pragma once

// What the provider does when its library is loaded, when the program forks, and when it exits.

#include "base/private_fds.h"

namespace softrnic::provider {

private_fds::Set& private_fd_set() noexcept;

// The child of a vfork() runs in its parent's memory, but has descriptors of its own.
bool is_vfork_child() noexcept;

}  // namespace softrnic::provider
