#pragma once

// Each verb is entered through here. That costs one branch, unless a trace, --strict or a profile
// has asked to see the calls.

#include <atomic>

#include "provider/check/objects.h"
#include "provider/verbs/rdma_core_abi.h"

namespace softrnic::provider::checker {

inline std::atomic<bool> is_on;

struct Call {
  std::string_view verb;
  Kind makes = Kind::kOther;
  std::span<const Value> arguments;
};

// Returns 0, or the errno value with which the call is to fail.
int before(const Call& call) noexcept;
void after(const Call& call, Value result) noexcept;

template <auto kVerb>
inline std::string_view name_of;

template <auto kVerb, typename Result, typename... Arguments>
[[gnu::noinline]] Result call_watched(Arguments... arguments) noexcept {
  const std::array values{Value::of(arguments)...};
  const Call call{name_of<kVerb>, kKindOf<Result>, values};
  if (const int error = before(call); error != 0) {
    errno = error;
    if constexpr (std::is_pointer_v<Result>) {
      return nullptr;
    } else {
      return call.verb == "poll_cq" ? -error : error;
    }
  }
  const Result result = kVerb(arguments...);
  after(call, Value::of(result));
  return result;
}

template <auto kVerb, typename Result, typename... Arguments>
auto* entry_for(Result (* /*verb*/)(Arguments...) noexcept) {
  return +[](Arguments... arguments) noexcept {
    if (is_on.load(std::memory_order_relaxed)) return call_watched<kVerb, Result>(arguments...);
    return kVerb(arguments...);
  };
}

// `name` is without the ibv_.
template <auto kVerb, typename Field>
void add(abi::OpsTable& ops, const Field& field, std::string_view name, int distance = 0) {
  name_of<kVerb> = name;
  ops.set(field, entry_for<kVerb>(kVerb), distance);
}

}  // namespace softrnic::provider::checker
