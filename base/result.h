#pragma once

#include <utility>

namespace softrnic {

// A value, or the reason why there is none. For failures that are routine, such as a bad packet.
// It is no variant, because a small one must come back in registers.
template <typename T, typename E>
class [[nodiscard]] Result {
 public:
  constexpr Result(T value) : value_(std::move(value)), has_value_(true) {}
  constexpr Result(E error) : error_(std::move(error)) {}

  constexpr explicit operator bool() const noexcept { return has_value_; }
  constexpr const T& operator*() const noexcept { return checked(has_value_, value_); }
  constexpr const T* operator->() const noexcept { return &**this; }
  constexpr const E& error() const noexcept { return checked(!has_value_, error_); }

 private:
  static constexpr const auto& checked(bool is_there, const auto& part) noexcept {
    if (!is_there) __builtin_trap();
    return part;
  }

  T value_{};
  E error_{};
  bool has_value_ = false;
};

}  // namespace softrnic
