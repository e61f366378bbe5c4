#pragma once

#include "base/fd.h"

namespace softrnic::link {

// For a socket that holds a port but must not fill up with what is sent to it.
void discard_input(const Fd& socket) noexcept;

// As large as this user may have them.
void enlarge_buffers(const Fd& socket) noexcept;

}  // namespace softrnic::link
