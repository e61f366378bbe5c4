#include "tools/inspect/iwarp_tracker.h"

#include "tools/ladder/labels.h"

namespace softrnic::inspect {
namespace {

using wire::TcpHeader;

constexpr size_t kMaxConnections = 4096;

}  // namespace

void IwarpTracker::Tracked::flush() {
  for (Direction& direction : directions) direction.tcp.flush();
}

void IwarpTracker::flush() {
  for (auto& [key, tracked] : tracked_) tracked.flush();
  tracked_.clear();
}

IwarpTracker::Table::iterator IwarpTracker::recognise(const Endpoint& source,
                                                      const Endpoint& destination,
                                                      ConstBytes payload) {
  const bool is_from_initiator = MpaStream::starts_like(wire::MpaFrameKind::kRequest, payload) ||
                                 MpaStream::starts_with_fpdu(payload);
  if (!is_from_initiator && !MpaStream::starts_like(wire::MpaFrameKind::kReply, payload))
    return tracked_.end();
  if (tracked_.size() >= kMaxConnections) flush();

  const auto found = tracked_.try_emplace(std::minmax(source, destination), report_, room_).first;
  const Endpoint& initiator = found->second.initiator = is_from_initiator ? source : destination;
  const Endpoint& responder = is_from_initiator ? destination : source;
  found->second.conversation.connection =
      report_.open("iWARP", ladder::endpoint(initiator.first, initiator.second),
                   ladder::endpoint(responder.first, responder.second));
  return found;
}

void IwarpTracker::add(const TcpSegment& segment) {
  const TcpHeader& header = segment.header;
  const Endpoint source{segment.path.source, header.source_port.value()};
  const Endpoint destination{segment.path.destination, header.destination_port.value()};
  auto found = tracked_.find(std::minmax(source, destination));
  if (found == tracked_.end()) found = recognise(source, destination, segment.payload.captured);
  if (found == tracked_.end()) return;

  Tracked& tracked = found->second;
  if ((header.flags & TcpHeader::kSyn) != 0) {  // The ports are used anew.
    tracked.flush();
    tracked_.erase(found);
    return;
  }
  const size_t side = source == tracked.initiator ? 0 : 1;
  if ((header.flags & TcpHeader::kAck) != 0)
    tracked.directions[1 - side].tcp.acknowledge(header.acknowledged.value());
  if (segment.payload.size == 0 ||
      tracked.directions[side].tcp.add(header.sequence.value(), segment.payload))
    return;

  Entry entry(report_, *tracked.conversation.connection, side);
  entry.find(Finding::kRetransmission, "{} sends a TCP segment again", entry.sender().address);
  entry.draw([&] { return fmt::format("TCP segment, {} B", segment.payload.size); });
}

}  // namespace softrnic::inspect
