#include "provider/runtime/descriptors.h"

#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <vector>

namespace softrnic::provider::descriptors {
namespace {

constexpr size_t kMaxFds = 1 << 20;

// A set of descriptors that can be read without a lock.
class Marks {
 public:
  bool has(int fd) const {
    return static_cast<size_t>(fd) < kMaxFds &&
           (words_[fd / 64].load(std::memory_order_relaxed) & bit_of(fd)) != 0;
  }
  void add(int fd) { words_[fd / 64] |= bit_of(fd); }
  void remove(int fd) { words_[fd / 64] &= ~bit_of(fd); }

 private:
  static uint64_t bit_of(int fd) { return uint64_t{1} << fd % 64; }

  std::array<std::atomic<uint64_t>, kMaxFds / 64> words_;
};
Marks ours;
Marks sockets;

// A descriptor can be closed behind the shim's back, by dup2 or close_range, and then be reused.
// All epoll sets, eventfds and their like share one inode. Ours differ in naming their signal.
using Identity = std::tuple<dev_t, ino_t, int>;

bool has_own_inode(const struct stat& status) {
  return S_ISSOCK(status.st_mode) || S_ISCHR(status.st_mode);
}

Identity identity_of(int fd) {
  struct stat status{};
  ::syscall(SYS_fstat, fd, &status);
  const auto signal = has_own_inode(status) ? 0 : ::syscall(SYS_fcntl, fd, F_GETSIG);
  return {status.st_dev, status.st_ino, signal};
}

struct Entry {
  std::shared_ptr<File> file;
  Identity identity;
};

struct Table {
  std::mutex mutex;
  std::unordered_map<int, Entry> entries;
  std::vector<std::shared_ptr<File>> inherited;  // Other threads may have been inside these.
  pid_t process = ::getpid();
};

// Never destroyed: the program's threads go on calling while it exits.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

}  // namespace

int add(Fd fd, std::shared_ptr<File> file, Kind kind) {
  if (static_cast<size_t>(fd.get()) >= kMaxFds) fail(EMFILE, "descriptor {} is too high", fd.get());
  remove(fd.get());
  ::syscall(SYS_fcntl, fd.get(), F_SETSIG, SIGIO);
  const std::lock_guard lock(table().mutex);
  table().entries[fd.get()] = {std::move(file), identity_of(fd.get())};
  if (kind == Kind::kSocket) sockets.add(fd.get());
  ours.add(fd.get());
  return fd.release();
}

bool owns(int fd) noexcept {
  if (!ours.has(fd)) return false;
  {
    const std::lock_guard lock(table().mutex);
    const auto found = table().entries.find(fd);
    if (found != table().entries.end() && found->second.identity == identity_of(fd)) return true;
  }
  remove(fd);
  return false;
}

bool owns_socket(int fd) noexcept { return sockets.has(fd) && owns(fd); }

std::shared_ptr<File> find(int fd) noexcept {
  const std::lock_guard lock(table().mutex);
  const auto found = table().entries.find(fd);
  return found != table().entries.end() ? found->second.file : nullptr;
}

void remove(int fd) noexcept {
  // The child of a vfork() closes its own descriptors, but in its parent's memory.
  if (!ours.has(fd) || ::getpid() != table().process) return;
  std::unique_lock lock(table().mutex);
  ours.remove(fd);
  sockets.remove(fd);
  const auto entry = table().entries.extract(fd);
  lock.unlock();  // Before the file is destroyed.
}

void before_fork() noexcept { table().mutex.lock(); }

void after_fork(bool is_child) noexcept {
  if (is_child) {
    table().process = ::getpid();
    for (auto& [fd, entry] : table().entries) {
      if (!entry.file || entry.file->survives_fork()) continue;
      entry.file->abandon();
      table().inherited.push_back(std::move(entry.file));
    }
  }
  table().mutex.unlock();
}

}  // namespace softrnic::provider::descriptors
