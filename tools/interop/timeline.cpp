#include "tools/interop/timeline.h"

#include <sys/mman.h>

#include "tools/capture/writer.h"

namespace softrnic::interop {
namespace {

// A peer that floods us must not fill the memory.
constexpr size_t kMaxEntries = 2000;

}  // namespace

void fail_case(std::string expected, std::string observed) {
  throw Ending(Verdict::kFail, std::move(expected), std::move(observed));
}

void not_supported(std::string reason) {
  throw Ending(Verdict::kNotSupported, {}, std::move(reason));
}

void not_run(std::string reason) { throw Ending(Verdict::kNotRun, {}, std::move(reason)); }

void expect_equal(std::string_view what, uint64_t expected, uint64_t observed) {
  if (expected == observed) return;
  const auto show = [&](uint64_t value) {
    return value > 0xff'ffff ? fmt::format("{} {:#x}", what, value)
                             : fmt::format("{} {}", what, value);
  };
  fail_case(show(expected), show(observed));
}

void expect_equal(std::string_view what, ConstBytes expected, ConstBytes observed) {
  const auto [wanted, seen] = std::ranges::mismatch(expected, observed);
  if (wanted == expected.end() && seen == observed.end()) return;
  if (wanted == expected.end() || seen == observed.end()) {
    fail_case(fmt::format("{} of {} bytes", what, expected.size()),
              fmt::format("{} bytes", observed.size()));
  }
  fail_case(fmt::format("{} with {:#04x} at byte {}", what, std::to_integer<int>(*wanted),
                        wanted - expected.begin()),
            fmt::format("{:#04x} there", std::to_integer<int>(*seen)));
}

void Timeline::draw(Kind kind, size_t side, std::string text) {
  if (ladder_.size() < kMaxEntries) ladder_.push_back({kind, side, age(), std::move(text)});
}

void Timeline::capture(link::CaptureRecord record, ConstBytes bytes) {
  record.time = std::chrono::system_clock::now();
  if (records_.size() < kMaxEntries)
    records_.emplace_back(record, Data(bytes.begin(), bytes.end()));
}

void Timeline::mark_lost() { ladder_.back().kind = Kind::kLost; }

void Timeline::mark_failure(const Ending& ending) {
  ladder_.push_back({Kind::kRemark, kPeer, age(), "expected: " + ending.expected, true});
  ladder_.push_back({Kind::kRemark, kPeer, age(), "observed: " + ending.observed, true});
}

std::string Timeline::pcap() const {
  const Fd file(check(::memfd_create("pcap", MFD_CLOEXEC), "make a capture"));
  tools::CaptureWriter writer(duplicate(file.get()));
  for (const auto& [record, bytes] : records_) writer.add(record, bytes);
  writer.flush();
  std::string bytes(check(::lseek(file.get(), 0, SEEK_END), "make a capture"), '\0');
  check(::pread(file.get(), bytes.data(), bytes.size(), 0), "make a capture");
  return bytes;
}

}  // namespace softrnic::interop
