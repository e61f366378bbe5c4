#include "provider/runtime/last_thread.h"

#include <filesystem>
#include <fstream>
#include <mutex>

#include "base/process_local.h"
#include "base/wakeup.h"
#include "provider/runtime/boundary.h"
#include "provider/runtime/thread.h"

namespace softrnic::provider::last_thread {
namespace {

namespace fs = std::filesystem;

// The start of a line is "PID (NAME) STATE".
std::string status_line(const fs::path& task) {
  std::string line;
  std::getline(std::ifstream(task / "stat"), line);
  return line;
}

bool has_ended(std::string_view status) { return status.substr(status.rfind(')') + 1, 2) == " Z"; }

// DPDK starts threads for an exclusive port, and the kernel's io_uring workers end with the
// process.
bool is_helper(std::string_view status) {
  const std::string_view name = status.substr(status.find('(') + 1);
  constexpr std::array kHelpers{"softrnic", "dpdk-", "eal-", "rte_", "telemetry", "iou-"};
  return std::ranges::any_of(kHelpers, [&](const char* start) { return name.starts_with(start); });
}

// A listing can miss a thread that starts meanwhile. The folder's link count, two more than the
// number of threads, does not.
bool is_program_over() {
  if (!has_ended(status_line("/proc/self"))) return false;
  const fs::path tasks = "/proc/self/task";
  size_t count = 0;
  for (const fs::path& task : fs::directory_iterator(tasks)) {
    const std::string status = status_line(task);
    if (!has_ended(status) && !is_helper(status)) return false;
    ++count;
  }
  return fs::hard_link_count(tasks) == count + 2;
}

class Watcher {
 public:
  void stop(Instant give_up) noexcept {
    stop_.signal();
    thread_.join(give_up);
  }

 private:
  void watch() const noexcept {
    constexpr Duration kLongestPause = 250ms;
    std::array<pollfd, 1> stop{{{stop_.fd(), POLLIN}}};
    bool is_over = false;
    for (Duration pause = 1ms; !is_over; pause = std::min(2 * pause, kLongestPause)) {
      if (sys::poll_until(stop, Clock::now() + pause) > 0) return;
      status_of("the last thread", [&] { is_over = is_program_over(); }, Failure::kQuiet);
    }
    std::exit(0);
  }

  Wakeup stop_;
  Thread thread_{"softrnic-watch", [this] { watch(); }};
};

struct WatcherSlot {
  std::mutex mutex;
  std::optional<Watcher> watcher;
};
ProcessLocal<WatcherSlot> watcher_slot;

void on_user_ended(void* depth) {
  if (reinterpret_cast<uintptr_t>(depth) != fork_depth) return;
  status_of("the last thread", [] {
    const std::lock_guard lock(watcher_slot->mutex);
    if (!watcher_slot->watcher) watcher_slot->watcher.emplace();
  });
}

}  // namespace

void note_user() noexcept {
  static pthread_key_t key;
  static const bool has_key = ::pthread_key_create(&key, on_user_ended) == 0;
  if (has_key) ::pthread_setspecific(key, reinterpret_cast<void*>(uintptr_t{fork_depth}));
}

void stop_watching(Instant give_up) noexcept {
  WatcherSlot* slot = watcher_slot.find();
  if (slot == nullptr) return;
  if (const auto lock = lock_until(slot->mutex, give_up); lock && slot->watcher)
    slot->watcher->stop(give_up);
}

}  // namespace softrnic::provider::last_thread
