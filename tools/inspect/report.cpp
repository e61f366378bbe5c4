#include "tools/inspect/report.h"

#include <utility>

#include <algorithm>

namespace softrnic::inspect {
namespace {

constexpr size_t kMaxListed = 1000;
constexpr size_t kNotesOfEachKind = 5;
constexpr size_t kMaxHandshake = 16;
constexpr size_t kOpeningRungs = 100;
constexpr size_t kMaxRungs = 300;

// How a finding is marked on its rung, where the packet's label does not say it.
constexpr std::array<std::string_view, kFindingNames.size()> kRemarks{
    " - bad CRC", " - violation", " - repeated", " - after a gap", "", "", " - ECN mark"};

void add(Side& sum, const Side& part) {
  if (!sum.qp) sum.qp = part.qp;
  sum.packets += part.packets;
  sum.payload_bytes += part.payload_bytes;
  for (size_t verb = 0; verb < sum.requests.size(); ++verb) {
    sum.requests[verb].messages += part.requests[verb].messages;
    sum.requests[verb].bytes += part.requests[verb].bytes;
  }
}

template <typename Item, typename Key>
void interleave(std::vector<Item>& into, const std::vector<Item>& from, Key key) {
  std::vector<Item> all;
  std::ranges::merge(into, from, std::back_inserter(all), {}, key, key);
  into = std::move(all);
}

}  // namespace

double Connection::bits_per_second() const {
  if (end <= start) return 0;
  return 8.0 * static_cast<double>(sides[0].payload_bytes + sides[1].payload_bytes) /
         std::chrono::duration<double>(end - start).count();
}

std::shared_ptr<Connection> Report::open(std::string protocol, std::string first,
                                         std::string second) {
  auto connection = std::make_shared<Connection>();
  connection->protocol = std::move(protocol);
  connection->sides = {{{std::move(first)}, {std::move(second)}}};
  connection->start = connection->end = time;
  connection->is_listed = connections.size() < kMaxListed;
  if (connection->is_listed) connections.push_back(connection);
  ++connection_count;
  return connection;
}

void Report::merge(Connection& into, Connection& from) {
  for (size_t side = 0; side < 2; ++side) add(into.sides[1 - side], from.sides[side]);
  for (size_t kind = 0; kind < findings.size(); ++kind) into.findings[kind] += from.findings[kind];
  into.start = std::min(into.start, from.start);
  into.end = std::max(into.end, from.end);
  for (ladder::Rung& rung : from.ladder) rung.side = 1 - rung.side;
  interleave(into.notes, from.notes, &Note::frame);
  interleave(into.ladder, from.ladder, &ladder::Rung::time);
  into.undrawn += from.undrawn;
  --connection_count;
  if (from.is_listed)
    std::erase_if(connections, [&](const auto& each) { return each.get() == &from; });
}

Entry::Entry(Report& report, Connection& connection, size_t side)
    : report_(report), connection_(connection), side_(side) {
  connection.end = std::max(connection.end, report.time);
}

void Entry::count(Crc crc) {
  ++sender().packets;
  if (crc == Crc::kGood) ++report_.good_crcs;
  if (crc == Crc::kUnchecked) ++report_.unchecked_crcs;
  if (crc == Crc::kBad) find(Finding::kBadCrc, "a bad CRC from {}", sender().address);
}

void Entry::add_to_handshake(const std::string& text) {
  if (connection_.is_listed && connection_.handshake.size() < kMaxHandshake) {
    connection_.handshake.push_back(fmt::format("{} {}", side_ == 0 ? "->" : "<-", text));
  }
}

void Entry::record(Finding kind, fmt::string_view format, fmt::format_args args) {
  const auto index = static_cast<size_t>(kind);
  ++report_.findings[index];
  worst_ = std::min(worst_.value_or(kind), kind);
  if (++connection_.findings[index] <= kNotesOfEachKind && connection_.is_listed) {
    connection_.notes.push_back({report_.frames, kind, fmt::vformat(format, args)});
  }
}

bool Entry::has_room() const {
  return report_.rungs_left > 0 && connection_.is_listed &&
         connection_.ladder.size() < (worst_ ? kMaxRungs : kOpeningRungs);
}

void Entry::add_rung(std::string text) {
  using Kind = ladder::Rung::Kind;
  if (const uint64_t skipped = std::exchange(connection_.undrawn, 0)) {
    connection_.ladder.push_back(
        {Kind::kRemark, 0, report_.time, fmt::format("{} packets", skipped)});
  }
  if (worst_) text += kRemarks[static_cast<size_t>(*worst_)];
  connection_.ladder.push_back(
      {Kind::kPacket, side_, report_.time, std::move(text), worst_.has_value()});
  --report_.rungs_left;
}

}  // namespace softrnic::inspect
