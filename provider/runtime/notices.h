#pragma once

// What an engine does when the daemon tells it something. These run in the engine's thread, which
// does not hold the engine's lock.

#include <string_view>

#include "base/fd.h"

namespace softrnic::provider {

class EngineHost;

// Reads one notice and acts on it. Returns false once the device is gone.
bool take_notice(EngineHost& host, const Fd& socket) noexcept;

// Fails the engine's QPs, and tells the program once for the whole context.
void lose_device(EngineHost& host, std::string_view reason) noexcept;

}  // namespace softrnic::provider
