#include "provider/runtime/engine_thread.h"

#include <algorithm>

#include "provider/runtime/boundary.h"
#include "provider/runtime/engine_host.h"
#include "provider/runtime/notices.h"

namespace softrnic::provider {

EngineThread::EngineThread(EngineHost& host)
    : host_(host),
      waits_{{host.wakeup_.fd(), POLLIN},
             {host.attachment_.rings.waker().socket(), POLLIN},
             {host.attachment_.notices.socket().get(), POLLIN}},
      thread_("softrnic", [this] { serve(); }) {}

void EngineThread::stop(Instant give_up) noexcept {
  if (!is_stopping_.exchange(true)) host_.wake_thread();
  thread_.join(give_up);
}

bool EngineThread::run(void (*chore)(), Instant give_up) noexcept {
  if (is_stopping_) return false;
  chore_ = chore;
  host_.wake_thread();
  while (chore_ != nullptr && Clock::now() < give_up) sys::poll_until({}, Clock::now() + 20us);
  return true;
}

void EngineThread::serve() noexcept {
  constexpr Duration kTimeBetweenLooks = 1ms;  // At the notices, while there is no sleep.
  ask_for_prompt_wakeups();
  Instant next_look;
  while (!is_stopping_) {
    if (auto* chore = chore_.load()) {
      chore();
      chore_ = nullptr;
    }
    waits_.resize(kFirstLink);
    NoWait::enter();
    const Instant deadline = host_.progress_.take_turn([this] { add_link_waits(); });
    NoWait::leave();
    checker::flush_reports();
    const Instant now = Clock::now();
    choose_cpus(now);
    if (deadline <= now && now < next_look) continue;
    sleep(deadline);
    next_look = Clock::now() + kTimeBetweenLooks;
  }
}

// While a capture's writer is behind, nothing is received, and input would end each sleep at once.
void EngineThread::add_link_waits() {
  if (host_.attachment_.waits_for_capture()) {
    waits_.push_back({host_.attachment_.capture.socket(), POLLOUT});
  } else {
    host_.datapath().add_waits(waits_);
  }
}

void EngineThread::choose_cpus(Instant now) noexcept {
  constexpr Duration kTimeBetweenMoves = 1ms;
  if (host_.progress_.cpu_to_avoid() == avoided_cpu_ || now < next_move_) return;
  avoided_cpu_ = host_.progress_.cpu_to_avoid();
  run_on(start_cpus, avoided_cpu_);
  next_move_ = now + kTimeBetweenMoves;
}

// A peer's wake-up is taken off the socket only after the turn that it caused, to keep that call
// off the packet's way. Only that one is taken: a later one stays, and ends this sleep.
void EngineThread::sleep(Instant deadline) noexcept {
  if (std::exchange(was_woken_by_peer_, false)) host_.attachment_.rings.waker().acknowledge();
  if (sys::poll_until(waits_, deadline) <= 0) return;
  if (std::ranges::any_of(waits_, [](pollfd wait) { return (wait.revents & POLLNVAL) != 0; })) {
    lose_device(host_, "the program has closed the device's descriptors by a raw system call");
    is_stopping_ = true;
    return;
  }
  if (waits_[kOwnWakeup].revents != 0) host_.wakeup_.clear();
  was_woken_by_peer_ = waits_[kPeerWakeup].revents != 0;
  if (waits_[kNotices].revents != 0 && !take_notice(host_, host_.attachment_.notices.socket()))
    waits_[kNotices].fd = -1;
}

}  // namespace softrnic::provider
