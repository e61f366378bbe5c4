#include "base/private_fds.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <mutex>

#include "base/keep_errno.h"
#include "base/process_local.h"
#include "base/syscalls.h"

namespace softrnic::private_fds {
namespace {

std::atomic<Set*> current_set;
ProcessLocal<std::mutex> limit_mutex;

uint64_t bit_of(unsigned fd) { return uint64_t{1} << fd % 64; }

// A number that is free but still in the set was closed by a raw system call. Its owner has yet to
// learn that, and would use or close whatever came there.
int duplicate_from(int fd, rlim_t lowest) {
  for (;;) {
    const auto copy = static_cast<int>(::syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, lowest));
    if (!contains(copy)) return copy;
    sys::close(copy);
    lowest = copy + 1;
  }
}

// A descriptor stays usable above the soft limit, where it takes no number from the program.
int duplicate_above_limit(int fd, const rlimit& limit) {
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  rlimit before{};
  if (::prlimit(0, RLIMIT_NOFILE, &raised, &before) != 0) return -1;
  const int moved = duplicate_from(fd, before.rlim_cur);
  rlimit meanwhile{};
  ::prlimit(0, RLIMIT_NOFILE, &before, &meanwhile);
  if (meanwhile.rlim_cur != raised.rlim_cur) ::setrlimit(RLIMIT_NOFILE, &meanwhile);
  return moved;
}

// Returns -1 if there is no better place.
int duplicate_out_of_the_way(int fd) {
  constexpr rlim_t kSmallLimit = 4096;  // A higher number would make the kernel's table large.
  constexpr rlim_t kUsualLimit = 1024;
  const std::lock_guard lock(*limit_mutex);
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur < limit.rlim_max && limit.rlim_cur <= kSmallLimit) {
    if (const int moved = duplicate_above_limit(fd, limit); moved >= 0) return moved;
  }
  const rlim_t lowest = std::min(limit.rlim_cur, kUsualLimit) * 3 / 4;
  return static_cast<rlim_t>(fd) < lowest ? duplicate_from(fd, lowest) : -1;
}

}  // namespace

void use(Set& set) noexcept { current_set = &set; }

int adopt(int fd) noexcept {
  Set* set = current_set;
  if (set == nullptr || fd < 0 || contains(fd)) return fd;
  const KeepErrno keep_errno;
  if (const int moved = duplicate_out_of_the_way(fd); moved >= 0) {
    sys::close(fd);
    fd = moved;
  }
  const auto number = static_cast<unsigned>(fd);
  if (number >= Set::kLimit) return fd;
  unsigned end = set->end;
  while (end <= number && !set->end.compare_exchange_weak(end, number + 1)) {
  }
  set->words[number / 64] |= bit_of(number);
  return fd;
}

void forget(int fd) noexcept {
  if (contains(fd)) current_set.load()->words[fd / 64] &= ~bit_of(fd);
}

bool contains(int fd) noexcept {
  const Set* set = current_set;
  return set != nullptr && static_cast<unsigned>(fd) < Set::kLimit &&
         (set->words[fd / 64] & bit_of(fd)) != 0;
}

int next(unsigned first, unsigned last) noexcept {
  const Set* set = current_set;
  for (unsigned fd = first; set != nullptr && fd < set->end && fd <= last; ++fd) {
    if (contains(static_cast<int>(fd))) return static_cast<int>(fd);
  }
  return -1;
}

void close_all() noexcept {
  for (int fd = next(0); fd >= 0; fd = next(fd)) {
    forget(fd);
    sys::close(fd);
  }
}

}  // namespace softrnic::private_fds
