#pragma once

// The program's descriptors whose read() and write() the shim brings to us.

#include <memory>

#include "base/bytes.h"
#include "base/fd.h"

namespace softrnic::provider {

// As in the kernel, a file outlives close() while a thread is inside it.
//
// The calls return 0 or an errno value. One that waits is a cancellation point.
class File {
 public:
  virtual ~File() = default;
  virtual int read(int /*fd*/, Bytes /*data*/) { return EBADF; }
  virtual int write(int /*fd*/, ConstBytes /*data*/) { return EBADF; }
  // If not, a forked child's copy of the descriptor fails, and leaves the parent's alone.
  virtual bool survives_fork() const noexcept { return false; }
  // In a forked child, for a file that does not survive: closes what the parent's end would wait
  // for.
  virtual void abandon() noexcept {}
};

namespace descriptors {

// The shim brings us the socket calls too only for a socket.
enum class Kind : uint8_t { kDevice, kSocket };

// Returns the descriptor, which is now the program's to close.
int add(Fd fd, std::shared_ptr<File> file, Kind kind = Kind::kDevice);
// Cheap, and safe in a signal handler for a descriptor that is not ours.
bool owns(int fd) noexcept;
bool owns_socket(int fd) noexcept;
std::shared_ptr<File> find(int fd) noexcept;
void remove(int fd) noexcept;

void before_fork() noexcept;
void after_fork(bool is_child) noexcept;

}  // namespace descriptors
}  // namespace softrnic::provider
