#pragma once

// Short ways to use verbs on an engine of any transport. A failed post throws, so that a test
// checks only the results that its story is about.

#include <functional>
#include <iosfwd>

#include "dataplane/queue/engine.h"

namespace softrnic::sim {

using Data = std::vector<std::byte>;

inline constexpr memory::Domain kDomain{1};
inline constexpr memory::Domain kOtherDomain{2};
inline constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned kFullAccess = kRemoteAccess | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;

// The part of a completion that most stories are about.
struct Outcome {
  uint64_t id = 0;
  ibv_wc_status status = IBV_WC_SUCCESS;
  bool operator==(const Outcome&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Outcome& outcome);
constexpr Outcome succeeded(uint64_t id) { return {id, IBV_WC_SUCCESS}; }
constexpr Outcome flushed(uint64_t id) { return {id, IBV_WC_WR_FLUSH_ERR}; }
constexpr Outcome failed(uint64_t id, ibv_wc_status status) { return {id, status}; }
std::vector<Outcome> all_succeeded(uint64_t count);  // With ids from 0.

// The errno value that an action throws, or 0.
int error_of(const std::function<void()>& action);

// What the engine has reported about a CQ, QP or SRQ.
struct Watched {
  std::vector<ibv_event_type> events;
  unsigned notifications = 0;
};

// Registered memory. It converts to the SGE that covers it, which also serves as a remote range.
struct Buffer {
  Data bytes;
  memory::Region* region = nullptr;

  ibv_sge slice(size_t offset, size_t length) const;
  operator ibv_sge() const { return slice(0, bytes.size()); }
  Data copy(size_t offset, size_t length) const;
  uint64_t word(size_t offset = 0) const { return load<uint64_t>(&bytes[offset]); }
  bool is_zero() const;
};

struct Cq : Watched {
  Cq(uint32_t depth, bool ignores_overrun);
  std::vector<ibv_wc> poll();
  std::vector<Outcome> completions();

  queue::CompletionQueue queue;
};

struct Srq : Watched {
  explicit Srq(queue::ReceiveQueue::Config config);
  void post_receive(uint64_t id, ibv_sge buffer);

  queue::ReceiveQueue queue;
};

struct Request {
  uint64_t id = 0;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> local;
  ibv_sge remote{};
  unsigned flags = IBV_SEND_SIGNALED;
  uint32_t immediate_or_key = 0;
  uint64_t compare_or_add = 0;
  uint64_t swap = 0;
  uint32_t xrc_srq = 0;
};

// One verbs context, and the owner of the memory, CQs and SRQs that are created in it.
class Context : protected queue::Observer {
 public:
  Context();

  virtual queue::Engine& engine() = 0;
  virtual Instant now() const = 0;
  virtual Random& random() = 0;

  Cq& create_cq(uint32_t depth, bool ignores_overrun = false);
  Srq& create_srq(uint32_t depth, memory::Domain domain = kDomain, Cq* xrc_cq = nullptr);
  Buffer& create_buffer(Data bytes, unsigned access = kFullAccess, memory::Domain domain = kDomain);
  memory::Region& register_memory(Bytes memory, unsigned access = kFullAccess,
                                  memory::Domain domain = kDomain);
  memory::Region& create_window(memory::Region::Kind kind, memory::Domain domain = kDomain);

 private:
  void on_completion_event(void* owner) noexcept override;
  void on_async_event(ibv_event_type type, void* owner) noexcept override;

  std::deque<Buffer> buffers_;
  std::deque<Cq> cqs_;
  std::deque<Srq> srqs_;
};

// What a program does with a QP, apart from connecting it.
class Queues : public Watched {
 public:
  // A capacity without SGEs, and a missing domain or CQ, get defaults.
  Queues(Context& context, queue::QpConfig config);

  queue::WorkQueues& real() const { return *real_; }
  ibv_qp_state state() const { return real_->state(); }

  // Returns 0 or an errno value.
  int modify(const ibv_qp_attr& change, int mask, const queue::Route& route = {});
  void move_to(ibv_qp_state state);
  void destroy();

  int try_post(Request request);
  void post(Request request);
  void post_send(uint64_t id, ibv_sge message);
  void post_write(uint64_t id, ibv_sge local, ibv_sge remote);
  void post_read(uint64_t id, ibv_sge local, ibv_sge remote);
  void post_fetch_add(uint64_t id, ibv_sge local, ibv_sge remote, uint64_t addend);
  // Returns the key that the window will have.
  uint32_t post_bind(uint64_t id, const memory::Region& window, ibv_sge range, unsigned access);
  int try_post_receive(uint64_t id, std::vector<ibv_sge> sges);
  void post_receive(uint64_t id, ibv_sge buffer);

  // The CQ of each queue for which the configuration named none.
  Cq& cq() { return cq_; }
  std::vector<ibv_wc> poll() { return cq_.poll(); }
  std::vector<Outcome> completions() { return cq_.completions(); }

  Buffer& zeroed_buffer(size_t size, unsigned access = kFullAccess) const;
  Buffer& random_buffer(size_t size, unsigned access = kFullAccess) const;

 protected:
  int submit(ibv_send_wr& request);

 private:
  Context& context_;
  Cq cq_{4096, false};
  queue::WorkQueues* real_;
};

// The result points into the request.
ibv_send_wr to_verbs(Request& request);
// Throws unless the errno value is 0.
void require(int error, std::string_view action);

}  // namespace softrnic::sim
