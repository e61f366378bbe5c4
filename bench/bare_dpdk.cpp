// bare_dpdk send|receive NETDEV
//
// The most that an af_packet port carries: frames of 4 KiB with no transport and no CRC. The
// receiver prints Gbit/s of payload when the sender has stopped.

#include "base/error.h"
#include "dataplane/link/dpdk/ethdev.h"

using namespace softrnic;
using link::dpdk::Ethdev;

namespace {

constexpr size_t kPayloadSize = 4096;
constexpr size_t kHeadersSize = 58;
using Burst = std::array<rte_mbuf*, 32>;

void send_frames(Ethdev& port) {
  for (const Instant end = Clock::now() + 1s; Clock::now() < end;) {
    Burst frames;
    for (rte_mbuf*& frame : frames) {
      frame = port.allocate();
      if (frame == nullptr) fail(ENOMEM, "there are no packet buffers left");
      std::memset(rte_pktmbuf_append(frame, kHeadersSize + kPayloadSize), 0x12, kHeadersSize);
    }
    const size_t sent = port.transmit(0, frames);
    rte_pktmbuf_free_bulk(frames.data() + sent, frames.size() - sent);
  }
}

void receive_frames(Ethdev& port) {
  size_t count = 0;
  Instant first = kNever;
  Instant last = Clock::now() + 30s;
  for (Instant now; (now = Clock::now()) < last + 100ms;) {
    Burst frames;
    const size_t received = port.receive(0, frames);
    for (rte_mbuf* frame : std::span(frames).first(received)) {
      if (frame->pkt_len >= kPayloadSize) {
        ++count;
        first = std::min(first, last = now);
      }
      rte_pktmbuf_free(frame);
    }
  }
  if (count == 0) fail(ETIMEDOUT, "no frame has come");
  fmt::print("{}\n", 8.0 * kPayloadSize * count / (last - first).count());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) fail(EINVAL, "usage: bare_dpdk send|receive NETDEV");
  Ethdev port(Ethdev::af_packet_on(argv[2], 1), "/run", 1);
  argv[1] == std::string_view("send") ? send_frames(port) : receive_frames(port);
  return 0;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
