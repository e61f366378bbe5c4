// The calls that take any descriptor.

#include <sys/stat.h>

#include "provider/preload/shim.h"

using namespace softrnic::shim;

namespace {

// Null unless the descriptor is the provider's.
const SoftrnicKernel* owner_of(int fd) {
  const SoftrnicKernel* kernel = loaded_kernel.load(std::memory_order_acquire);
  return kernel != nullptr && kernel->owns(fd) ? kernel : nullptr;
}

// librdmacm checks that what it has opened is a character device.
int disguise(int result, int fd, struct stat* status) {
  if (result == 0 && owner_of(fd) != nullptr && !kernel()->owns_socket(fd))
    status->st_mode = (status->st_mode & ~S_IFMT) | S_IFCHR;
  return result;
}

}  // namespace

SHIM(ssize_t, read, int fd, void* data, size_t size) {
  const SoftrnicKernel* owner = owner_of(fd);
  return (owner != nullptr ? owner->read : NEXT(read))(fd, data, size);
}

SHIM(ssize_t, write, int fd, const void* data, size_t size) {
  const SoftrnicKernel* owner = owner_of(fd);
  return (owner != nullptr ? owner->write : NEXT(write))(fd, data, size);
}

SHIM(int, close, int fd) {
  if (const SoftrnicKernel* owner = owner_of(fd)) owner->closing(fd);
  return NEXT(close)(fd);
}

SHIM(int, fstat, int fd, struct stat* status) {
  return disguise(NEXT(fstat)(fd, status), fd, status);
}
SHIM(int, fstat64, int fd, struct stat* status) {
  return disguise(NEXT(fstat64)(fd, status), fd, status);
}
SHIM(int, __fxstat, int, int fd, struct stat* status) { return shim_of_fstat(fd, status); }
SHIM(int, __fxstat64, int, int fd, struct stat* status) { return shim_of_fstat64(fd, status); }

namespace {

[[gnu::constructor]] void resolve_early() {
  resolve(NEXT(read), NEXT(write), NEXT(close), NEXT(fstat), NEXT(fstat64));
}

}  // namespace
