#pragma once

#include <cstddef>
#include <utility>
#include <variant>

namespace softrnic {

// A value, or the reason why there is none. For failures that are routine, such as a bad packet.
template <typename T, typename E>
class [[nodiscard]] Result {
 public:
  constexpr Result(T value) : outcome_(std::in_place_index<0>, std::move(value)) {}
  constexpr Result(E error) : outcome_(std::in_place_index<1>, std::move(error)) {}

  constexpr explicit operator bool() const noexcept { return outcome_.index() == 0; }
  constexpr const T& operator*() const noexcept { return *get<0>(); }
  constexpr const T* operator->() const noexcept { return get<0>(); }
  constexpr const E& error() const noexcept { return *get<1>(); }

 private:
  template <size_t kIndex>
  constexpr const auto* get() const noexcept {
    if (outcome_.index() != kIndex) __builtin_trap();
    return std::get_if<kIndex>(&outcome_);
  }

  std::variant<T, E> outcome_;
};

}  // namespace softrnic
