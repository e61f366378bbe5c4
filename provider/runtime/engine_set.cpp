#include "provider/runtime/engine_set.h"

#include <ranges>

#include "provider/runtime/boundary.h"

namespace softrnic::provider {

unsigned EngineSet::vector_count() noexcept {
  static const auto count = static_cast<unsigned>(std::max(::sysconf(_SC_NPROCESSORS_ONLN), 1L));
  return count;
}

EngineSet::EngineSet(EngineCommons& commons)
    : commons_(commons), first_(std::make_unique<EngineHost>(commons)) {}

EngineHost& EngineSet::of_vector(unsigned vector) {
  // Engines would only take turns at an exclusive port, and pass each other's packets on.
  if (vector == 0 || first().identity().is_exclusive) return first();
  const std::lock_guard lock(mutex_);
  if (!others_.contains(vector)) {
    const auto make = [&] { others_.emplace(vector, std::make_unique<EngineHost>(commons_)); };
    if (status_of("another engine", make, Failure::kQuiet) != 0) return first();
  }
  return *others_.at(vector);
}

unsigned EngineSet::vector_of_this_thread() {
  const size_t useful = std::min<size_t>(vector_count(), CPU_COUNT(&start_cpus));
  const std::lock_guard lock(mutex_);
  const auto next = static_cast<unsigned>(vectors_of_threads_.size() % useful);
  return vectors_of_threads_.try_emplace(::pthread_self(), next).first->second;
}

void EngineSet::lock() {
  mutex_.lock();
  first_->lock();
  for (const auto& engine : std::views::values(others_)) engine->lock();
}

void EngineSet::unlock() noexcept {
  for (const auto& engine : std::views::values(others_)) engine->unlock();
  first_->unlock();
  mutex_.unlock();
}

}  // namespace softrnic::provider
