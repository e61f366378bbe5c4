#pragma once

#include "base/bytes.h"
#include "base/fd.h"
#include "dataplane/wire/path.h"

namespace softrnic::link {

// One message on a run's capture socket. After it come the bytes.
struct CaptureRecord {
  enum class Kind : uint8_t { kPacket, kStreamSent, kStreamReceived };
  static constexpr size_t kMaxSize = 65'000;  // It must fit an IP packet.

  Kind kind = Kind::kPacket;
  wire::Path path;
  uint16_t source_port = 0;  // These two are TCP's.
  uint16_t destination_port = 0;
  std::chrono::system_clock::time_point time;
};

// Hands what a run sends and receives to the process that writes its capture file. That keeps
// libpcap out of programs, and puts the packets of all in the order in which they happened.
class Capture {
 public:
  // A writer that makes no room for this long loses the rest.
  explicit Capture(Fd socket = {}, Duration timeout = 1min)
      : socket_(std::move(socket)), timeout_(timeout) {}

  explicit operator bool() const noexcept { return static_cast<bool>(socket_); }
  int socket() const noexcept { return socket_.get(); }

  void add_packet(const wire::Path& path, ConstBytes packet) noexcept {
    add({.path = path}, packet);
  }
  void add(CaptureRecord record, ConstBytes bytes) noexcept;

  // The records for what is written to a TCP socket, and for what is read from it.
  static std::pair<CaptureRecord, CaptureRecord> records_for(const Fd& stream) noexcept;

 private:
  Fd socket_;
  Duration timeout_;
};

}  // namespace softrnic::link
