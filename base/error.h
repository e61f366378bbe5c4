#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace softrnic {

// An errno value for programs, and one line for people: the cause and, where known, the remedy.
class Error : public std::system_error {
 public:
  Error(int code, const std::string& line)
      : std::system_error(code, std::generic_category()), line_(line) {}
  const char* what() const noexcept override { return line_.what(); }

 private:
  std::runtime_error line_;  // Unlike a string, it is copied without throwing.
};

template <typename... Args>
[[noreturn]] void fail(int code, fmt::format_string<Args...> line, Args&&... args) {
  throw Error(code, fmt::format(line, std::forward<Args>(args)...));
}

std::string describe_errno(int code);

// Passes on the result of a system call, or throws "cannot ACTION: REASON".
template <typename T>
T check(T result, std::string_view action) {
  if (result >= 0) return result;
  const int code = errno;
  fail(code, "cannot {}: {}", action, describe_errno(code));
}

// For use in a catch block at a C boundary.
int errno_from_current_exception() noexcept;

}  // namespace softrnic
