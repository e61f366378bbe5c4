#pragma once

// The objects that a program has, and under --strict those that it has destroyed.

#include <infiniband/verbs.h>

#include <string>

#include "provider/check/misuse.h"

namespace softrnic::provider::checker {

enum class Kind : uint8_t { kPd, kMr, kMw, kCq, kQp, kSrq, kAh, kContext, kOther };

// clang-format off
template <typename T> inline constexpr Kind kKindOf = Kind::kOther;
template <> inline constexpr Kind kKindOf<ibv_pd*> = Kind::kPd;
template <> inline constexpr Kind kKindOf<ibv_mr*> = Kind::kMr;
template <> inline constexpr Kind kKindOf<ibv_mw*> = Kind::kMw;
template <> inline constexpr Kind kKindOf<ibv_cq*> = Kind::kCq;
template <> inline constexpr Kind kKindOf<ibv_cq_ex*> = Kind::kCq;
template <> inline constexpr Kind kKindOf<ibv_qp*> = Kind::kQp;
template <> inline constexpr Kind kKindOf<ibv_srq*> = Kind::kSrq;
template <> inline constexpr Kind kKindOf<ibv_ah*> = Kind::kAh;
template <> inline constexpr Kind kKindOf<ibv_context*> = Kind::kContext;
// clang-format on

// An argument of a verb, or its result.
struct Value {
  template <typename T>
  static Value of(T value) noexcept {
    if constexpr (std::is_pointer_v<T>) {
      return {reinterpret_cast<uintptr_t>(value), kKindOf<T>, true};
    } else {
      return {static_cast<uintptr_t>(value)};
    }
  }
  template <typename T>
  T* as() const noexcept {
    return reinterpret_cast<T*>(bits);
  }
  std::string to_string() const;

  uintptr_t bits = 0;
  Kind kind = Kind::kOther;
  bool is_pointer = false;
};

namespace objects {

void add(ibv_context* context, Value object);
void remove(Value object);
size_t count(ibv_context* context, Kind kind);
// Null if the context has no such region.
const ibv_mr* find_mr(ibv_context* context, uint32_t lkey);

Backtrace last_change(const void* object);
Backtrace registration_of(uint32_t key);

// Reports one that has been destroyed, and throws EINVAL.
void require_living(std::string_view verb, Value object);
void list_leftovers(Instant give_up);

// For an object's operator delete. libibverbs reads an object before it calls us, so under --strict
// the memory stays as it is for a long time.
void release(void* memory) noexcept;

}  // namespace objects
}  // namespace softrnic::provider::checker
