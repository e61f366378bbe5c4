// `run --capture` starts this program, so that libpcap is loaded only then. It turns the records on
// descriptor 3 into a file on 4, and its exit status is an errno value.

#include "tools/capture/writer.h"

using namespace softrnic;

int main() try {
  constexpr int kRecords = 3;
  tools::CaptureWriter writer{Fd(kRecords + 1)};
  std::vector<std::byte> message(sizeof(link::CaptureRecord) + link::CaptureRecord::kMaxSize);
  for (ssize_t size = 0; (size = sys::recv(kRecords, message.data(), message.size(), 0)) > 0;) {
    const ConstBytes bytes = ConstBytes(message).first(size);
    if (bytes.size() < sizeof(link::CaptureRecord)) continue;
    writer.add(load<link::CaptureRecord>(bytes.data()), bytes.subspan(sizeof(link::CaptureRecord)));
  }
  writer.flush();
  return 0;
} catch (const std::exception&) {
  return errno_from_current_exception();
}
