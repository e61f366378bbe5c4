#include "provider/descriptors.h"

#include <sys/stat.h>

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace softrnic::provider::descriptors {
namespace {

constexpr size_t kMaxFds = 1 << 20;
std::array<std::atomic<uint64_t>, kMaxFds / 64> marks;

// A descriptor can be closed behind the shim's back, by dup2 or close_range, and then be reused.
using Identity = std::pair<dev_t, ino_t>;

Identity identity_of(int fd) {
  struct stat status{};
  ::syscall(SYS_fstat, fd, &status);
  return {status.st_dev, status.st_ino};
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

bool is_marked(int fd) {
  return static_cast<size_t>(fd) < kMaxFds &&
         (marks[fd / 64].load(std::memory_order_relaxed) >> fd % 64 & 1) != 0;
}

}  // namespace

int add(Fd fd, std::shared_ptr<File> file) {
  if (static_cast<size_t>(fd.get()) >= kMaxFds) fail(EMFILE, "descriptor {} is too high", fd.get());
  remove(fd.get());
  const std::lock_guard lock(table().mutex);
  table().entries[fd.get()] = {std::move(file), identity_of(fd.get())};
  marks[fd.get() / 64] |= uint64_t{1} << fd.get() % 64;
  return fd.release();
}

bool owns(int fd) noexcept {
  if (!is_marked(fd)) return false;
  {
    const std::lock_guard lock(table().mutex);
    const auto found = table().entries.find(fd);
    if (found != table().entries.end() && found->second.identity == identity_of(fd)) return true;
  }
  remove(fd);
  return false;
}

std::shared_ptr<File> find(int fd) noexcept {
  const std::lock_guard lock(table().mutex);
  const auto found = table().entries.find(fd);
  return found != table().entries.end() ? found->second.file : nullptr;
}

void remove(int fd) noexcept {
  // The child of a vfork() closes its own descriptors, but in its parent's memory.
  if (!is_marked(fd) || ::getpid() != table().process) return;
  std::unique_lock lock(table().mutex);
  marks[fd / 64] &= ~(uint64_t{1} << fd % 64);
  const auto entry = table().entries.extract(fd);
  lock.unlock();  // Before the file is destroyed.
}

void before_fork() noexcept { table().mutex.lock(); }

void after_fork(bool is_child) noexcept {
  if (is_child) {
    table().process = ::getpid();
    for (auto& [fd, entry] : table().entries) {
      if (entry.file && !entry.file->survives_fork())
        table().inherited.push_back(std::move(entry.file));
    }
  }
  table().mutex.unlock();
}

}  // namespace softrnic::provider::descriptors
