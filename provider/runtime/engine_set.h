#pragma once

#include <unordered_map>

#include "provider/runtime/engine_host.h"

namespace softrnic::provider {

// The engines of one context, one for each completion vector. All but the first are made when a QP
// needs them. Any thread may call it.
class EngineSet {
 public:
  static unsigned vector_count() noexcept;

  explicit EngineSet(EngineCommons& commons);

  EngineHost& first() const noexcept { return *first_; }
  // The first engine stands in for one that cannot be made.
  EngineHost& of_vector(unsigned vector);
  // Threads get vectors in turn, in the order in which they first ask.
  unsigned vector_of_this_thread();

  // Takes the locks of all engines, for a change to what they share.
  void lock();
  void unlock() noexcept;

 private:
  EngineCommons& commons_;
  std::unique_ptr<EngineHost> first_;
  std::mutex mutex_;  // Guards the rest.
  std::map<unsigned, std::unique_ptr<EngineHost>> others_;
  std::unordered_map<pthread_t, unsigned> vectors_of_threads_;
};

}  // namespace softrnic::provider
