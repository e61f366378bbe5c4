#pragma once

// The preload shim stands in for the kernel's RDMA files. It is loaded into every process of a run,
// shells too, so it has no C++ runtime and no thread, and does nothing until an RDMA path is used.

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <climits>

#include "provider/entry_points.h"

namespace softrnic::shim {

// Null until the provider library has been loaded.
inline std::atomic<const SoftrnicKernel*> loaded_kernel;

inline const SoftrnicKernel* kernel_if_loaded() {
  return loaded_kernel.load(std::memory_order_acquire);
}

// Loads the provider library. Null, after a line on stderr, if it cannot.
const SoftrnicKernel* kernel();

// Finds out whose malloc the program uses. It comes before any memory is registered.
void identify_allocator();

bool is_rdma_path(const char* path);
bool is_cm_node(const char* path);

using PathBuffer = std::array<char, PATH_MAX>;
// Returns the place of an RDMA path in the fabric's folder, or the path itself if only the kernel
// has it.
const char* redirect(const char* path, PathBuffer& buffer);

template <typename Call>
[[gnu::noinline]] auto call_redirected(const char* path, Call call) {
  PathBuffer buffer;
  return call(redirect(path, buffer));
}

template <typename Call>
auto with_path(const char* path, Call call) {
  return is_rdma_path(path) ? call_redirected(path, call) : call(path);
}

// The definition of a function that ours hides: libc's, or another preload's.
template <auto kOurs>
auto* next(const char* name) {
  static std::atomic<decltype(kOurs)> found;
  if (found.load(std::memory_order_relaxed) == nullptr) {
    found.store(reinterpret_cast<decltype(kOurs)>(::dlsym(RTLD_NEXT, name)),
                std::memory_order_relaxed);
  }
  return found.load(std::memory_order_relaxed);
}

// dlsym() is not safe in a signal handler, so a constructor passes this what handlers call.
void resolve(auto*... /*definitions*/) {}

}  // namespace softrnic::shim

// Defines the exported function `name`. Its C++ name is another, so that libc's declarations, with
// their attributes and their inline wrappers, are not in the way.
#define SHIM(result, name, ...)                                                     \
  [[gnu::visibility("default")]] result shim_of_##name(__VA_ARGS__) __asm__(#name); \
  result shim_of_##name(__VA_ARGS__)

#define NEXT(name) softrnic::shim::next<shim_of_##name>(#name)
