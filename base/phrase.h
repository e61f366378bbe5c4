#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace softrnic {

// A few words of text that take no allocation, and can lie in shared memory. More are cut off.
class Phrase {
 public:
  Phrase() = default;
  template <typename... Args>
  explicit Phrase(fmt::format_string<const Args&...> format, const Args&... args) noexcept {
    write(format, fmt::make_format_args(args...));
  }

  std::string_view view() const noexcept { return {text_.data(), size_}; }

 private:
  void write(fmt::string_view format, fmt::format_args args) noexcept;

  std::array<char, UINT8_MAX> text_;
  uint8_t size_ = 0;
};

}  // namespace softrnic
