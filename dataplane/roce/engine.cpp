#include "dataplane/roce/engine.h"

#include <algorithm>

#include "base/error.h"

namespace softrnic::roce {
namespace {

constexpr unsigned kPacketsPerTurn = 16;
constexpr unsigned kPacketsPerPass = 64;
constexpr size_t kPortLanes = 16;

}  // namespace

Engine::Engine(wire::Slot slot, link::Link& link, link::Counters& counters,
               queue::Observer& observer, uint64_t seed)
    : queue::Engine(slot, seed),
      shared_(link, counters, observer, seed),
      lanes_(wire::kSlots + kPortLanes) {}

QueuePair& Engine::create_qp(const queue::QpConfig& config) {
  return add_qp<QueuePair>(config, shared_);
}

// A QP that is closed down first takes in what has arrived. Otherwise the peer's disconnection,
// which comes by another way, could overtake an ACK and flush a send that succeeded.
void Engine::modify_qp(queue::WorkQueues& queues, const ibv_qp_attr& change, int mask,
                       const queue::Route& route, Instant now) {
  auto& qp = static_cast<QueuePair&>(queues);
  const bool closes = change.qp_state == IBV_QPS_ERR || change.qp_state == IBV_QPS_RESET;
  if ((mask & IBV_QP_STATE) != 0 && closes) drain(now);
  qp.modify(change, mask, route);
  qp.ready_hook.unlink();
  touch(qp);
  transmit(now);
}

void Engine::destroy_qp(queue::WorkQueues& qp, Instant now) {
  drain(now);
  for (auto group = groups_.begin(); group != groups_.end();) {
    std::erase(group->second, &qp);
    group = group->second.empty() ? groups_.erase(group) : std::next(group);
  }
  remove_qp(qp);
}

size_t Engine::attach_multicast(queue::WorkQueues& qp, const wire::Gid& group) {
  if (qp.config().type != IBV_QPT_UD) fail(EINVAL, "only a UD QP can attach to a group");
  if (!group.is_multicast()) fail(EINVAL, "{} is not a multicast address", group);
  auto& members = groups_[group];
  if (std::ranges::find(members, &qp) == members.end()) {
    members.push_back(&static_cast<QueuePair&>(qp));
  }
  return members.size();
}

size_t Engine::detach_multicast(queue::WorkQueues& qp, const wire::Gid& group) {
  const auto found = groups_.find(group);
  if (found == groups_.end() || std::erase(found->second, &qp) == 0) {
    return queue::Engine::detach_multicast(qp, group);
  }
  const size_t left = found->second.size();
  if (left == 0) groups_.erase(found);
  return left;
}

Engine::Activity Engine::progress(Instant now) noexcept {
  shared_.now = now;
  const size_t received = shared_.link.receive(*this);
  run_timers();
  Activity activity = transmit(now);
  activity.received = received;
  return activity;
}

Engine::Activity Engine::transmit(Instant now) noexcept {
  shared_.now = now;
  Activity activity;
  touch_rung_qps();
  attend_to_touched();
  serve_lanes(activity);
  shared_.link.flush();
  shared_.completions.publish();
  return activity;
}

void Engine::deliver(const wire::Path& arrival, ConstBytes bytes) noexcept {
  if (arrival.is_corrupt) return shared_.counters.count(Counter::kDroppedBadIcrc);
  if (parse_packet_into(packet_, bytes)) return shared_.counters.count(Counter::kDroppedMalformed);
  if (packet_.destination() == wire::kMulticastQp) return deliver_multicast(arrival, packet_);
  QueuePair* qp = find(packet_.destination());
  if (qp == nullptr) return shared_.counters.count(Counter::kDroppedNoQp);
  qp->receive(arrival, packet_);
  touch(*qp);
}

void Engine::deliver_multicast(const wire::Path& arrival, const Packet& packet) noexcept {
  const auto group = groups_.find(arrival.destination);
  if (group == groups_.end()) return shared_.counters.count(Counter::kDroppedNoQp);
  for (QueuePair* qp : group->second) {
    const bool is_own = arrival.loopback && packet.deth.source_qp.value() == qp->number().value();
    if (is_own && qp->config().blocks_own_multicast) continue;
    qp->receive(arrival, packet);
    touch(*qp);
  }
}

Engine::Lane& Engine::lane_of(QueuePair& qp) noexcept {
  const bool is_datagram = qp.config().type == IBV_QPT_UD && !qp.send_queue().empty();
  const auto* target = is_datagram ? &qp.send_queue().front().to<queue::DatagramTarget>() : nullptr;
  const wire::Path& path = is_datagram ? target->route.path : qp.path();
  const Qpn destination = is_datagram ? target->qp : qp.peer();
  return lanes_[path.loopback ? destination.slot() : wire::kSlots + path.port % kPortLanes];
}

void Engine::run_timers() noexcept {
  while (next_deadline() <= shared_.now) {
    const auto [time, number] = timers_.top();
    timers_.pop();
    QueuePair* qp = find(Qpn(number));
    if (qp == nullptr || qp->scheduled_deadline != time) continue;
    qp->scheduled_deadline = kNever;
    if (qp->state() != IBV_QPS_ERR) qp->on_deadline(lane_of(*qp).moved_at);
    touch(*qp);
  }
}

// ACKs go out here, ahead of the lanes, so that they never wait behind other QPs' data.
void Engine::attend_to_touched() noexcept {
  while (queue::WorkQueues* touched = next_touched()) {
    auto& qp = static_cast<QueuePair&>(*touched);
    qp.send_acknowledge();
    qp.settle();
    schedule_timer(qp);
    if (qp.ready_hook.is_linked() || !qp.has_output()) continue;
    Lane& lane = lane_of(qp);
    lane.ready.push(qp.ready_hook);
    busy_lanes_.push(lane.hook);
  }
}

void Engine::serve_lanes(Activity& activity) noexcept {
  if (busy_lanes_.empty()) return;
  unsigned budget = kPacketsPerPass;
  IntrusiveFifo<Lane> full_lanes;
  while (budget > 0 && !busy_lanes_.empty()) {
    Lane& lane = *busy_lanes_.pop();
    const Turn turn = serve(lane, budget);
    if (turn == Turn::kLinkFull) full_lanes.push(lane.hook);
    if (turn == Turn::kHasMore) busy_lanes_.push(lane.hook);
  }
  activity.sent = kPacketsPerPass - budget;
  activity.has_more = !busy_lanes_.empty();
  activity.link_full = !full_lanes.empty();
  while (!full_lanes.empty()) busy_lanes_.push(full_lanes.pop()->hook);
}

// Gives the first QP of a lane its turn, and returns the state of the lane.
Turn Engine::serve(Lane& lane, unsigned& budget) noexcept {
  if (lane.ready.empty()) return Turn::kIdle;
  QueuePair& qp = *lane.ready.front();
  const unsigned allowance = std::min(budget, kPacketsPerTurn);
  unsigned left = allowance;
  const Turn turn = qp.transmit(left);
  budget -= allowance - left;
  if (left != allowance) lane.moved_at = shared_.now;
  qp.settle();
  schedule_timer(qp);

  Lane& next_lane = lane_of(qp);  // A UD QP moves with its destinations.
  const bool is_stuck = turn == Turn::kLinkFull && &next_lane == &lane;
  if (is_stuck && left == allowance) return Turn::kLinkFull;  // It keeps its place.
  qp.ready_hook.unlink();
  if (turn != Turn::kIdle) next_lane.ready.push(qp.ready_hook);
  if (&next_lane != &lane) busy_lanes_.push(next_lane.hook);
  if (is_stuck) return Turn::kLinkFull;
  return lane.ready.empty() ? Turn::kIdle : Turn::kHasMore;
}

void Engine::schedule_timer(QueuePair& qp) noexcept {
  const Instant deadline = qp.deadline();
  if (deadline >= qp.scheduled_deadline) return;
  qp.scheduled_deadline = deadline;
  timers_.emplace(deadline, qp.number().value());
}

}  // namespace softrnic::roce
