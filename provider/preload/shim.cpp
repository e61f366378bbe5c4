#include "provider/preload/shim.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace softrnic::shim {
namespace {

// Returns what follows `prefix` in the path, or null. Slashes may repeat.
const char* after(const char* path, const char* prefix) {
  for (; *prefix != '\0'; ++prefix) {
    if (*path++ != *prefix) return nullptr;
    while (*prefix == '/' && *path == '/') ++path;
  }
  return *path == '\0' || *path == '/' ? path : nullptr;
}

cpu_set_t start_cpus;
bool knows_start_cpus;

[[gnu::constructor]] void note_start_cpus() {
  knows_start_cpus = ::sched_getaffinity(0, sizeof start_cpus, &start_cpus) == 0;
}

[[gnu::noinline]] const SoftrnicKernel* load_provider() {
  identify_allocator();
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&load_provider), &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  const int folder_size = slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0;
  PathBuffer path;
  (void)std::snprintf(path.data(), path.size(), "%.*slibsoftrnic.so", folder_size, self.dli_fname);

  void* library = ::dlopen(path.data(), RTLD_NOW | RTLD_NODELETE);
  void* entry = library != nullptr ? ::dlsym(library, "softrnic_kernel") : nullptr;
  if (entry != nullptr)
    return reinterpret_cast<decltype(&softrnic_kernel)>(entry)(knows_start_cpus ? &start_cpus
                                                                                : nullptr);
  static std::atomic<bool> has_complained;
  if (!has_complained.exchange(true)) (void)std::fprintf(stderr, "softrnic: %s\n", ::dlerror());
  return nullptr;
}

bool exists(const char* path) { return ::syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0; }

const char* choose_place(const char* path, PathBuffer& buffer) {
  const char* root = kernel() != nullptr ? kernel()->root() : nullptr;
  if (root == nullptr) return path;
  if (std::strstr(path, "counters") != nullptr) kernel()->refresh_counters();
  const int size = std::snprintf(buffer.data(), buffer.size(), "%s%s", root, path);
  if (static_cast<size_t>(size) >= buffer.size()) return path;
  // The folder has no link to a device that the kernel has gained since the run began.
  return exists(path) && !exists(buffer.data()) ? path : buffer.data();
}

}  // namespace

const SoftrnicKernel* kernel() {
  if (loaded_kernel.load() == nullptr) loaded_kernel = load_provider();
  return loaded_kernel;
}

bool is_rdma_path(const char* path) {
  return path != nullptr && (after(path, "/sys/class/infiniband") != nullptr ||
                             after(path, "/sys/class/infiniband_verbs") != nullptr ||
                             after(path, "/sys/class/misc/rdma_cm") != nullptr ||
                             after(path, "/dev/infiniband") != nullptr);
}

bool is_cm_node(const char* path) {
  return path != nullptr && after(path, "/dev/infiniband/rdma_cm") != nullptr;
}

const char* redirect(const char* path, PathBuffer& buffer) {
  const int saved_errno = errno;
  const char* place = choose_place(path, buffer);
  errno = saved_errno;
  return place;
}

}  // namespace softrnic::shim

// AddressSanitizer would refuse to start behind another preload. A program's own options still win.
SHIM(const char*, __asan_default_options) { return "verify_asan_link_order=0"; }
