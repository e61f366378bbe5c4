#pragma once

#include <cerrno>

namespace softrnic {

// Puts errno back as it was. A program does not expect a call that succeeds to change it, and ours
// make system calls that fail as a matter of course.
class KeepErrno {
 public:
  KeepErrno() noexcept : place_(errno), value_(place_) {}
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { place_ = value_; }

 private:
  int& place_;
  int value_;
};

}  // namespace softrnic
