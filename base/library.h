#pragma once

#include <dlfcn.h>

#include "base/error.h"

namespace softrnic {

// Loads a library for good, and returns one of its functions.
template <typename Function>
Function& load_function(const std::string& library, const char* name) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_NODELETE);
  void* function = handle != nullptr ? ::dlsym(handle, name) : nullptr;
  if (function == nullptr) fail(ENOENT, "cannot load a part of softrnic: {}", ::dlerror());
  return *reinterpret_cast<Function*>(function);
}

}  // namespace softrnic
