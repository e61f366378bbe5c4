// One direction of an iWARP connection, from its MPA frame on, against an engine that has requests
// of its own in flight. The frame's flags choose the terms.

#include <algorithm>

#include "dataplane/limits.h"
#include "tests/fuzz/property.h"
#include "tests/iwarp/testbed.h"

namespace softrnic::iwarp::testing {
namespace {

using tests::require;
using wire::MpaFrameKind;

constexpr uint64_t kRequests = 4;
constexpr uint64_t kReceives = 3;
constexpr size_t kGuardSize = 64;
constexpr size_t kOpenSize = 4096;

// Takes the frame off the input.
std::optional<wire::MpaTerms> shake_hands(MpaFrameKind kind, ConstBytes& input) {
  size_t size = 0;
  for (size_t missing = 1; missing > 0; size += missing) {
    if (size > input.size()) return std::nullopt;
    const auto more = missing_mpa_bytes(kind, input.first(size));
    if (!more) return std::nullopt;
    missing = *more;
  }
  const bool is_request = kind == MpaFrameKind::kRequest;
  const auto parse = [is_request](ConstBytes bytes) {
    return is_request ? wire::parse_mpa_request(bytes, {}) : wire::parse_mpa_reply(bytes);
  };
  const auto frame = parse(input.first(size));
  if (!frame) return std::nullopt;
  require(*parse(frame->encode()) == *frame, "a frame survives encoding");
  input = input.subspan(size);

  const wire::MpaSettings settings{.crc = false, .markers = frame->markers};
  if (is_request) return accept_mpa_request(*frame, settings, {2, 2}, {}).terms;
  const auto terms = conclude_mpa(settings, {2, 2}, *frame, kMaxReadDepth);
  return terms ? std::optional(*terms) : std::nullopt;
}

// Its key is the same in every run, and its addresses start at 0, so that the fuzzer can find both.
ibv_sge open_middle(Host& host, Data& memory) {
  memory::Region& region = host.register_memory(std::span(memory).subspan(kGuardSize, kOpenSize));
  region.iova = 0;
  return {0, kOpenSize, region.key};
}

void play(const wire::MpaTerms& terms, ConstBytes input) {
  Testbed bed(1, {.receive_wait = 1ms});
  auto [qp, in, out] = bed.add_target(terms);
  Data memory(kGuardSize + kOpenSize + kGuardSize);
  const ibv_sge open = open_middle(bed.server_host(), memory);
  const Buffer& closed = qp.zeroed_buffer(kOpenSize, IBV_ACCESS_LOCAL_WRITE);
  for (uint64_t id = 0; id < kReceives; ++id) qp.post_receive(kRequests + id, open);
  qp.post_read(0, {0, 64, open.lkey}, open);
  qp.post_fetch_add(1, {0, 8, open.lkey}, open, 1);
  qp.post_send(2, closed);
  qp.post({3, IBV_WR_RDMA_WRITE_WITH_IMM, {closed}, open, IBV_SEND_SIGNALED | IBV_SEND_FENCE});
  bed.run();

  in.bytes.assign(input.begin(), input.end());
  in.longest_read = 1 + input.size() % 251;
  in.is_ended = true;
  bed.run_for(1s);

  require(bed.server_host().ends.size() == 1, "the end is reported once");
  require(qp.poll().size() == kRequests + kReceives, "every request completes once");
  std::fill_n(&memory[kGuardSize], kOpenSize, std::byte{0});
  require(closed.is_zero() && memory == Data(memory.size()), "only what is open is written");
  out.segments();  // It throws unless all that the engine sent is well-formed.
}

}  // namespace
}  // namespace softrnic::iwarp::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace softrnic;
  for (const auto kind : {wire::MpaFrameKind::kRequest, wire::MpaFrameKind::kReply}) {
    ConstBytes input = std::as_bytes(std::span(data, size));
    if (const auto terms = iwarp::testing::shake_hands(kind, input)) {
      iwarp::testing::play(*terms, input);
    }
  }
  return 0;
}
