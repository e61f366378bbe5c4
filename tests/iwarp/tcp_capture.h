#pragma once

#include <optional>

#include "dataplane/wire/big_endian.h"
#include "tests/unit/capture_file.h"

namespace softrnic::tests {

// The two byte streams of a TCP connection, each as far as its first gap.
struct Conversation {
  Data from_client;
  Data from_server;
};

// Empty unless it is an Ethernet frame of TCP.
inline ConstBytes tcp_segment_of(ConstBytes frame) {
  constexpr std::byte kTcp{6};
  const uint16_t ethertype = load<wire::Be16>(&frame[12]).value();
  const ConstBytes ip = frame.subspan(14);
  if (ethertype == 0x86dd && ip[6] == kTcp) return ip.subspan(40, load<wire::Be16>(&ip[4]).value());
  if (ethertype != 0x0800 || ip[9] != kTcp) return {};
  return ip.first(load<wire::Be16>(&ip[2]).value()).subspan((load<uint8_t>(ip.data()) & 0xf) * 4UL);
}

// The client is the first to send data, as in MPA.
inline Conversation read_conversation(const std::filesystem::path& file) {
  Conversation conversation;
  std::optional<wire::Be16> client_port;
  std::array<uint32_t, 2> starts{};
  for (const Data& frame : read_frames(file)) {
    const ConstBytes tcp = tcp_segment_of(frame);
    if (tcp.empty()) continue;
    const ConstBytes data = tcp.subspan((load<uint8_t>(&tcp[12]) >> 4) * 4UL);
    if (data.empty()) continue;
    if (!client_port) client_port = load<wire::Be16>(tcp.data());
    const bool is_client = client_port == load<wire::Be16>(tcp.data());
    Data& stream = is_client ? conversation.from_client : conversation.from_server;
    uint32_t& start = starts[is_client ? 0 : 1];
    const uint32_t sequence = load<wire::Be32>(&tcp[4]).value();
    if (stream.empty()) start = sequence;
    if (sequence - start == stream.size()) stream.insert(stream.end(), data.begin(), data.end());
  }
  return conversation;
}

}  // namespace softrnic::tests
