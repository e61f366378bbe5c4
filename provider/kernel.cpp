// Where the preload shim comes in.

#include "provider/boundary.h"
#include "provider/cm_file.h"
#include "provider/entry_points.h"
#include "provider/process.h"

namespace softrnic::provider {
namespace {

int open_cm(int flags) {
  int fd = -1;
  status_of("rdma_create_event_channel", [&] { fd = CmFile::open(flags); });
  return fd;
}

// These two may wait, and a cancelled thread unwinds through them.
template <typename Span>
ssize_t transfer(int fd, Span data, int (File::*operation)(int, Span)) {
  const std::shared_ptr<File> file = descriptors::find(fd);
  const int error = file ? (*file.*operation)(fd, data) : EBADF;
  if (error == 0) return static_cast<ssize_t>(data.size());
  errno = error;
  return -1;
}

constexpr SoftrnicKernel kKernel{
    .root = [] { return Process::get().root(); },
    .open_cm = open_cm,
    .owns = descriptors::owns,
    .read =
        [](int fd, void* data, size_t size) {
          return transfer(fd, Bytes(static_cast<std::byte*>(data), size), &File::read);
        },
    .write =
        [](int fd, const void* data, size_t size) {
          return transfer(fd, ConstBytes(static_cast<const std::byte*>(data), size), &File::write);
        },
    .closing = descriptors::remove};

}  // namespace
}  // namespace softrnic::provider

const SoftrnicKernel* softrnic_kernel() { return &softrnic::provider::kKernel; }
