// Any bytes as a capture for `softrnic inspect`.

#include "base/error.h"
#include "tests/fuzz/property.h"
#include "tools/inspect/inspector.h"
#include "tools/inspect/output.h"

namespace softrnic::inspect {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  if (size == 0) return 0;
  const Report report = read_capture(::fmemopen(const_cast<uint8_t*>(data), size, "r"), true);
  uint64_t packets = 0;
  for (const auto& connection : report.connections)
    packets += connection->sides[0].packets + connection->sides[1].packets;
  tests::require(packets == report.roce_packets + report.mpa_frames + report.fpdus,
                 "each packet is in one connection");
  tests::require(!to_text(report).empty() && to_html(report, "").ends_with("</html>\n"),
                 "it can be shown");
  return 0;
} catch (const Error&) {
  return 0;  // It is no capture.
}

}  // namespace softrnic::inspect
