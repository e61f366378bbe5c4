#pragma once

// A program that is built with ThreadSanitizer has these. In any other they are null.
extern "C" {
// NOLINTBEGIN(readability-identifier-naming)
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncBegin(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncEnd(const char*, int);
// NOLINTEND(readability-identifier-naming)
}

namespace softrnic::provider {

// Marks what hardware or the kernel would do, out of a program's sight. The program's
// ThreadSanitizer sees our calls to libc but not our atomics, so it would take them for races, and
// it would take our mutexes for synchronisation of the program's own.
class DeviceWork {
 public:
  DeviceWork() noexcept {
    if (!is_hidden()) return;
    AnnotateIgnoreWritesBegin("", 0);
    AnnotateIgnoreSyncBegin("", 0);
  }
  DeviceWork(const DeviceWork&) = delete;
  DeviceWork& operator=(const DeviceWork&) = delete;
  ~DeviceWork() {
    if (!is_hidden()) return;
    AnnotateIgnoreSyncEnd("", 0);
    AnnotateIgnoreWritesEnd("", 0);
  }

 private:
#ifdef SOFTRNIC_IS_SANITIZED
  static bool is_hidden() noexcept { return false; }  // The provider itself is being checked.
#else
  static bool is_hidden() noexcept { return AnnotateIgnoreSyncBegin != nullptr; }
#endif
};

}  // namespace softrnic::provider
