#pragma once

#include "tools/inspect/mpa_stream.h"
#include "tools/inspect/tcp_stream.h"

namespace softrnic::inspect {

// Finds the iWARP connections among TCP's. One is known by its MPA request or reply, or in the
// middle by an FPDU with a good CRC. Other connections take no memory.
class IwarpTracker {
 public:
  explicit IwarpTracker(Report& report) : report_(report) {}

  void add(const TcpSegment& segment);
  // Takes in what has been waiting behind holes, and forgets all connections.
  void flush();

 private:
  using Endpoint = std::pair<wire::Gid, uint16_t>;
  struct Direction {
    Direction(Report& report, MpaConversation& conversation, size_t side, int64_t& room)
        : mpa(report, conversation, side), tcp([this](Snap bytes) { mpa.add(bytes); }, room) {}

    MpaStream mpa;
    TcpStream tcp;
  };
  struct Tracked {
    Tracked(Report& report, int64_t& room)
        : directions{{{report, conversation, 0, room}, {report, conversation, 1, room}}} {}
    void flush();

    Endpoint initiator;
    MpaConversation conversation;
    std::array<Direction, 2> directions;
  };
  using Table = std::map<std::pair<Endpoint, Endpoint>, Tracked>;

  Table::iterator recognise(const Endpoint& source, const Endpoint& destination,
                            ConstBytes payload);

  Report& report_;
  int64_t room_ = 32 << 20;
  Table tracked_;
};

}  // namespace softrnic::inspect
