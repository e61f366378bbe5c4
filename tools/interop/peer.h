#pragma once

#include <rdma/rdma_cma.h>

#include "base/random.h"
#include "tools/interop/site.h"
#include "tools/interop/timeline.h"

namespace softrnic::interop {

// How long a case listens to be sure that nothing comes.
inline constexpr Duration kQuietTime = 100ms;

// A place in one side's memory, as the other names it.
struct Remote {
  uint64_t address = 0;
  uint32_t key = 0;

  Remote operator+(uint64_t offset) const { return {address + offset, key}; }
};

// Where the peer's requests point. No memory is behind it: the cases make up the answers.
inline constexpr Remote kTesterMemory{0x1234'5678'9000, 0x00ab'cdef};

struct WorkRequest {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  size_t length = 0;
  size_t offset = 0;  // In the peer's buffer.
  unsigned flags = 0;
  uint32_t immediate = 0;
  uint64_t compare_add = 0;
  uint64_t swap = 0;
};

// The server has ended or is stuck, so no more cases can run.
struct ServerLost : std::runtime_error {
  using runtime_error::runtime_error;
};

// The program on the machine under test, for the length of one case. A call that fails there, and
// an expectation that does not hold, end the case.
class Peer {
 public:
  Peer(Site& where, Timeline& story);

  Message call(const Message& command, Duration wait = {});
  void draw_call(std::string text) { timeline.draw(Timeline::Kind::kCall, kPeer, std::move(text)); }
  Instant deadline() const { return Clock::now() + site.timeout(); }
  Data random_bytes(size_t size);
  void require_atomics() const;

  void post_receive(size_t length, size_t offset = 0);
  void post(const WorkRequest& request);
  Message expect_completion(ibv_wc_status status = IBV_WC_SUCCESS);
  void expect_received(ConstBytes data, std::optional<uint32_t> immediate = {}, size_t offset = 0);
  void expect_no_completion();

  // What its buffer should hold by now. expect_memory() compares all of it, guard included.
  ConstBytes memory(size_t length, size_t offset = 0) const {
    return ConstBytes(memory_).subspan(offset, length);
  }
  void expect_memory(ConstBytes change = {}, size_t offset = 0);
  void assume_memory(ConstBytes change, size_t offset = 0);
  // Atomics work in the byte order of the peer's host, which may be either.
  uint64_t expect_original(uint64_t answer);
  void expect_word(uint64_t value);

  uint16_t listen(bool for_datagrams = false);
  // These two return the number of its QP.
  uint32_t resolve(uint16_t port, bool for_datagrams = false);
  uint32_t accept(ConstBytes private_data = {});
  void connect(ConstBytes private_data = {});
  void reject(ConstBytes private_data);
  void disconnect();
  // The event's private data must start with `private_data`.
  Message expect_event(rdma_cm_event_type type, ConstBytes private_data = {});
  // The same for one that need not have come yet.
  bool has_event(rdma_cm_event_type type, ConstBytes private_data);
  void expect_no_event();

  Site& site;
  Timeline& timeline;
  Random random{unpredictable_seed()};
  // Its buffer, under each of its keys.
  Remote buffer;
  Remote read_only;
  Remote write_only;
  Remote foreign;  // Of another protection domain.
  Remote stale;    // It has been deregistered.

 private:
  std::optional<Message> poll(Duration wait);
  std::optional<Message> next_event(Duration wait);

  Data memory_ = initial_buffer();
  bool is_big_endian_ = false;
};

}  // namespace softrnic::interop
