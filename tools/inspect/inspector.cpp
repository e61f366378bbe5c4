#include "tools/inspect/inspector.h"

#include <pcap/pcap.h>
#include <zlib.h>

#include "base/fd.h"
#include "tools/inspect/iwarp_tracker.h"
#include "tools/inspect/roce_tracker.h"

namespace softrnic::inspect {
namespace {

constexpr size_t kRungsInAll = 20'000;
constexpr unsigned kBufferSize = 128 * 1024;

class Trackers final : public Listener {
 public:
  explicit Trackers(Report& report) : roce_(report), iwarp_(report) {}
  void on_roce(const RocePacket& packet) override { roce_.add(packet); }
  void on_tcp(const TcpSegment& segment) override { iwarp_.add(segment); }
  void finish() { iwarp_.flush(); }

 private:
  RoceTracker roce_;
  IwarpTracker iwarp_;
};

LinkType link_type_of(pcap_t* capture) {
  switch (const int type = pcap_datalink(capture)) {
    case DLT_EN10MB: return LinkType::kEthernet;
    case DLT_LINUX_SLL: return LinkType::kLinuxCooked;
    case DLT_LINUX_SLL2: return LinkType::kLinuxCooked2;
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6: return LinkType::kRawIp;
    default:
      fail(EINVAL, "its link type is {}: capture on Ethernet, or on Linux's `any`",
           pcap_datalink_val_to_description_or_dlt(type));
  }
}

// A damaged timestamp can be anything.
Duration time_between(const timeval& first, const timeval& last) {
  constexpr double kLongest = 1e6;
  const double seconds = static_cast<double>(last.tv_sec) - static_cast<double>(first.tv_sec);
  return std::chrono::seconds(static_cast<int64_t>(std::clamp(seconds, -kLongest, kLongest))) +
         std::chrono::nanoseconds(last.tv_usec - first.tv_usec);
}

// zlib passes on what is not compressed as it is.
class Decompressor {
 public:
  explicit Decompressor(Fd file) : file_(gzdopen(file.release(), "rb"), gzclose) {
    if (!file_) throw std::bad_alloc();
    gzbuffer(file_.get(), kBufferSize / 2);
  }

  std::FILE* open() {
    std::FILE* stream = ::fopencookie(this, "r", {.read = read, .seek = tell});
    if (stream == nullptr) throw std::bad_alloc();
    (void)std::setvbuf(stream, buffer_.data(), _IOFBF, buffer_.size());
    return stream;
  }

  uint64_t position() const { return gztell(file_.get()); }

  // Empty if there has been none. zlib's text starts with the file's name.
  std::string error() const {
    int code = Z_OK;
    const std::string text = gzerror(file_.get(), &code);
    return code == Z_OK ? "" : text.substr(text.find(": ") + 2);
  }

 private:
  static ssize_t read(void* self, char* buffer, size_t size) {
    return gzread(static_cast<Decompressor*>(self)->file_.get(), buffer, size);
  }
  static int tell(void* self, off64_t* offset, int from) {
    if (*offset != 0 || from != SEEK_CUR) return -1;
    *offset = static_cast<off64_t>(static_cast<Decompressor*>(self)->position());
    return 0;
  }

  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
  std::vector<char> buffer_ = std::vector<char>(kBufferSize);
};

}  // namespace

Report read_capture(std::FILE* file, bool draws_ladders) {
  std::array<char, PCAP_ERRBUF_SIZE> error{};
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> capture(
      pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO, error.data()),
      pcap_close);
  if (!capture) {
    (void)std::fclose(file);
    fail(EINVAL, "it is no pcap or pcapng file: {}", error.data());
  }
  const LinkType type = link_type_of(capture.get());
  Report report{.rungs_left = draws_ladders ? kRungsInAll : 0};
  Trackers trackers(report);
  timeval start{};
  for (;;) {
    const auto offset = static_cast<uint64_t>(::ftello(file));
    pcap_pkthdr* header = nullptr;
    const u_char* data = nullptr;
    const int result = pcap_next_ex(capture.get(), &header, &data);
    if (result == PCAP_ERROR) report.damage = {offset, pcap_geterr(capture.get())};
    if (result != 1) break;
    if (++report.frames == 1) start = header->ts;
    report.time = time_between(start, header->ts);
    dissect(type, {std::as_bytes(std::span(data, header->caplen)), header->len}, trackers);
  }
  trackers.finish();
  return report;
}

Report read_capture(const std::string& path, bool draws_ladders) {
  Decompressor input(path == "-"
                         ? duplicate(STDIN_FILENO)
                         : Fd(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "read " + path)));
  Report report;
  try {
    report = read_capture(input.open(), draws_ladders);
  } catch (const Error& error) {
    fail(EINVAL, "cannot read {}: {}", path, input.error().empty() ? error.what() : input.error());
  }
  if (const std::string cause = input.error(); !cause.empty()) {
    report.damage = {report.damage ? report.damage->offset : input.position(), cause};
  }
  return report;
}

}  // namespace softrnic::inspect
