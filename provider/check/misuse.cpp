#include "provider/check/misuse.h"

#include <dlfcn.h>
#include <execinfo.h>

#include <mutex>
#include <set>

#include "provider/runtime/process.h"

namespace softrnic::provider::watch {
namespace {

// With the offset that `addr2line -e FILE` takes. Empty for a frame of ours.
std::string describe_frame(void* frame) {
  Dl_info info{};
  if (frame == nullptr || ::dladdr(frame, &info) == 0) return {};
  const std::string_view file = info.dli_fname;
  const std::string_view name = file.substr(file.rfind('/') + 1);
  if (name.starts_with("libsoftrnic") || name.starts_with("libibverbs")) return {};
  const auto offset = static_cast<std::byte*>(frame) - static_cast<std::byte*>(info.dli_fbase) - 1;
  return fmt::format("{} ({}+{:#x})", info.dli_sname != nullptr ? info.dli_sname : "?", file,
                     offset);
}

}  // namespace

Backtrace Backtrace::here() noexcept {
  Backtrace trace;
  if (is_strict()) ::backtrace(trace.frames_.data(), static_cast<int>(trace.frames_.size()));
  return trace;
}

std::string Backtrace::caller() const {
  for (void* frame : frames_) {
    if (std::string text = describe_frame(frame); !text.empty()) return text;
  }
  return "?";
}

std::string Backtrace::to_string() const {
  std::string lines;
  for (unsigned number = 0; void* frame : frames_) {
    if (const std::string text = describe_frame(frame); !text.empty())
      lines += fmt::format("    #{} {}\n", number++, text);
  }
  return lines;
}

// A mistake in a loop is told once.
void report(std::string_view mistake, std::string_view earlier, const Backtrace& where) {
  static std::mutex mutex;
  static auto* const told = new std::set<std::string>;
  std::string calls = Backtrace::here().to_string();
  if (!earlier.empty()) calls += fmt::format("  It was {} here:\n{}", earlier, where.to_string());
  if (const std::lock_guard lock(mutex); !told->insert(calls).second) return;
  const std::string text = fmt::format("softrnic: strict: {}\n{}", mistake, calls);
  sys::write(STDERR_FILENO, text.data(), text.size());
  Process::get().daemon().call(control::ReportMisuse{});
}

}  // namespace softrnic::provider::watch
