#include "provider/runtime/progress.h"

#include <mutex>

namespace softrnic::provider {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constexpr unsigned kPollsForLease = 32;
constexpr Duration kLongestPollGap = 200us;
constexpr Duration kLease = 1ms;
// A program that left packets waiting out a lease, as ib_write_lat does, will do so again.
constexpr Duration kNoLeaseAfterNeglect = 50ms;
constexpr Duration kNoLeaseAfterArming = 10ms;

// A program that polls and has this many requests waiting will soon call again. Its new ones wait
// for that, and go in a burst.
constexpr uint64_t kDeepQueue = 8;
constexpr uint64_t kPostsPerBurst = 32;

// Our thread spins only where that cannot keep the program from what it waits for.
constexpr Duration kSpinTime = 50us;
constexpr Duration kProgramIsIdle = 1ms;
constexpr size_t kBulkPackets = 4;
constexpr Duration kTimeBetweenMoves = 1ms;

// A ring's reader says when it has made room, unless it dies.
constexpr Duration kFullLinkRetry = 1ms;
constexpr Duration kDrainTimeout = 10ms;

// With more pollers than cores, the peer that we wait for may be waiting for this core.
constexpr unsigned kPollsPerYield = 128;
constexpr unsigned kPollsPerYieldOnSharedCore = 8;
constexpr Duration kLongestIdleYield = 2us;  // One that finds nobody waiting.

bool has_worked(const queue::Engine::Activity& activity) {
  return activity.received + activity.sent > 0 || activity.has_more;
}

}  // namespace

Progress::Progress(Datapath& datapath, Datapath::Attachment& attachment,
                   std::function<bool()> on_notice)
    : datapath_(datapath),
      engine_(datapath.engine()),
      rings_(attachment.rings),
      notices_(attachment.notices.get()),
      on_notice_(std::move(on_notice)) {}

void Progress::start() {
  const SignalsBlocked for_the_thread;
  const auto body = [](void* self) -> void* {
    static_cast<Progress*>(self)->serve();
    return nullptr;
  };
  pthread_t thread{};
  const int error = ::pthread_create(&thread, nullptr, body, this);
  if (error != 0) fail(error, "cannot start the device's thread: {}", describe_errno(error));
  thread_ = thread;
}

Progress::~Progress() { stop(); }

void Progress::stop() noexcept {
  if (!thread_) return;
  drain();
  is_stopping_ = true;
  rings_.ring_own_doorbell();
  int cancellation = 0;
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  ::pthread_join(*thread_, nullptr);
  thread_.reset();
  ::pthread_setcancelstate(cancellation, nullptr);
}

void Progress::lock() noexcept {
  ++waiters_;
  lock_.lock();
  --waiters_;
}

void Progress::unlock() noexcept {
  const Instant now = Clock::now();
  leave(engine_.transmit(now), now);
}

// A poster that found the lock taken has left its doorbell to the holder.
void Progress::leave(Activity activity, Instant now) noexcept {
  for (;;) {
    const bool wakes_thread =
        !is_leased_.load(kRelaxed) && next_due(activity, now) < thread_wakes_at_;
    if (wakes_thread) thread_wakes_at_ = Instant();
    lock_.unlock();
    if (wakes_thread) rings_.ring_own_doorbell();
    full_fence();
    if (!engine_.has_doorbells() || !try_lock()) return;
    now = Clock::now();
    activity = engine_.transmit(now);
  }
}

Instant Progress::next_due(const Activity& activity, Instant now) const noexcept {
  if (activity.has_more) return now;
  const bool is_full = activity.link_full || datapath_.has_backlog();
  return std::min({engine_.next_deadline(), datapath_.next_deadline(),
                   is_full ? now + kFullLinkRetry : kNever});
}

void Progress::on_posted(queue::WorkQueues& qp) noexcept {
  engine_.ring_doorbell(qp);
  const queue::SendQueue& requests = qp.send_queue();
  const bool is_streaming = requests.tail() - requests.head() > kDeepQueue;
  if (is_streaming && requests.tail() % kPostsPerBurst != 0 && is_leased_.load()) return;
  if (!try_lock()) return;
  last_call_ = Clock::now();
  poster_cpu_ = ::sched_getcpu();
  leave(engine_.transmit(last_call_), last_call_);
}

void Progress::on_empty_poll() noexcept {
  bool is_fruitless = true;
  if (try_lock()) {
    const Instant now = Clock::now();
    note_poll(now);
    if (is_leased_.load(kRelaxed)) datapath_.let_ack_wait();
    const Activity activity = engine_.progress(now);
    is_fruitless = !has_worked(activity);
    leave(activity, now);
  }
  yield_now_and_then(is_fruitless);
}

void Progress::yield_now_and_then(bool is_fruitless) noexcept {
  const unsigned polls = is_fruitless ? fruitless_polls_.load(kRelaxed) + 1 : 0;
  const bool is_due =
      polls >= (shares_core_.load(kRelaxed) ? kPollsPerYieldOnSharedCore : kPollsPerYield);
  fruitless_polls_.store(is_due ? 0 : polls, kRelaxed);
  if (!is_due) return;
  const Instant before = Clock::now();
  ::sched_yield();
  shares_core_.store(Clock::now() - before > kLongestIdleYield, kRelaxed);
}

void Progress::note_poll(Instant now) noexcept {
  steady_polls_ = now - last_poll_.load(kRelaxed) < kLongestPollGap ? steady_polls_ + 1 : 0;
  last_poll_.store(last_call_ = now, kRelaxed);
  if (is_leased_.load(kRelaxed) || steady_polls_ < kPollsForLease ||
      now < no_lease_until_.load(kRelaxed))
    return;
  is_leased_ = true;
  if (now < no_lease_until_.load()) is_leased_ = false;  // Another thread is arming a CQ.
  rings_.want_doorbell(false);
  thread_wakes_at_ = Instant();
  rings_.ring_own_doorbell();  // To shorten its sleep.
}

// The program is about to sleep. Our thread must be ready first, and is sent to make sure of it.
void Progress::on_armed() noexcept {
  const Instant until = Clock::now() + kNoLeaseAfterArming;
  armed_until_.store(until, kRelaxed);
  no_lease_until_ = until;
  if (is_leased_.load() && is_leased_.exchange(false)) rings_.ring_own_doorbell();
}

void Progress::drain() noexcept {
  const std::lock_guard guard(*this);
  engine_.drain(Clock::now());
  datapath_.release_held();
  for (const Instant give_up = Clock::now() + kDrainTimeout; Clock::now() < give_up;) {
    const Activity activity = engine_.progress(Clock::now());
    if (!activity.has_more && !activity.link_full && !datapath_.has_backlog()) break;
  }
}

void Progress::serve() noexcept {
  ::pthread_setname_np(::pthread_self(), "softrnic");
  unpin_thread();
  ask_for_prompt_wakeups();
  Instant next_look_at_notices;
  while (!is_stopping_) {
    const Instant now = Clock::now();
    waits_.assign({{rings_.doorbell(), POLLIN}, {notices_, POLLIN}});
    const Instant deadline = lease_holds(now) ? now + kLease : take_turn(now);
    choose_cpus(now);
    if (deadline <= now && now < next_look_at_notices) continue;
    sleep(deadline);
    next_look_at_notices = Clock::now() + kLease;
  }
}

// A program that spins on memory never yields, so beside it our thread would often wait for the
// scheduler's tick. Elsewhere it finds an idle core, or the peer that polls for our ACK and yields.
void Progress::choose_cpus(Instant now) noexcept {
  if (cpu_to_avoid_ == avoided_cpu_ || now < next_move_) return;
  avoided_cpu_ = cpu_to_avoid_;
  unpin_thread(avoided_cpu_);
  next_move_ = now + kTimeBetweenMoves;
}

bool Progress::lease_holds(Instant now) const noexcept {
  return is_leased_.load() && now - last_poll_.load(kRelaxed) < kLongestPollGap;
}

Instant Progress::take_turn(Instant now) noexcept {
  while (!try_lock()) {
    if (lease_holds(Clock::now())) return now;
    ::sched_yield();
  }
  if (lease_holds(now)) {
    leave({}, now);
    return now;
  }
  const bool ends_lease = is_leased_.load() && is_leased_.exchange(false);
  thread_wakes_at_ = Instant();
  const bool had_backlog = datapath_.has_backlog();
  Activity activity = engine_.progress(now);
  if (ends_lease && (had_backlog || has_worked(activity)))
    no_lease_until_ = now + kNoLeaseAfterNeglect;

  if (has_worked(activity)) {
    const bool is_bulk = activity.received + activity.sent >= kBulkPackets;
    const bool may_spin = is_bulk || now - last_call_ > kProgramIsIdle;
    if (may_spin) spin_until_ = now + kSpinTime;
    const bool program_spins = !may_spin && now >= armed_until_.load(kRelaxed);
    cpu_to_avoid_ = program_spins ? poster_cpu_ : kNoCpu;
  }
  Instant deadline = now;
  if (now >= spin_until_) {
    rings_.want_doorbell(true);
    activity = engine_.progress(now);
    if (!has_worked(activity)) thread_wakes_at_ = deadline = next_due(activity, now);
    datapath_.add_waits(waits_);
  }
  leave(activity, now);
  return deadline;
}

// A chime is taken off the doorbell only after the turn that it caused, to keep that off the
// packet's way. Only that one is taken: a later chime stays, and ends this sleep.
void Progress::sleep(Instant deadline) noexcept {
  if (std::exchange(is_doorbell_ringing_, false)) rings_.silence_doorbell();
  if (sys::poll_until(waits_, deadline) <= 0) return;
  is_doorbell_ringing_ = waits_[0].revents != 0;
  if (waits_[1].revents != 0 && !on_notice_()) notices_ = -1;
}

}  // namespace softrnic::provider
