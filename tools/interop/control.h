#pragma once

// The TCP connection on which the tester tells the server which verbs to call. A message is a line,
// "word key=value ...", with every value in hexadecimal. The answer's word is "ok" or "error".

#include <map>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/fd.h"
#include "base/time.h"
#include "dataplane/wire/socket_address.h"

namespace softrnic::interop {

using Data = std::vector<std::byte>;

inline constexpr uint64_t kProtocolVersion = 1;
inline constexpr uint32_t kDatagramKey = 0x0123'4567;  // The Q_Key that librdmacm uses.

// The server's one buffer. Its keys cover all but the guard at its end.
inline constexpr size_t kRegionSize = 24 * 1024;
inline constexpr size_t kBufferSize = kRegionSize + 1024;
// What it holds at the start of each case.
Data initial_buffer();

class Message {
 public:
  explicit Message(std::string word) : word_(std::move(word)) {}
  static Message parse(std::string_view line);

  const std::string& word() const { return word_; }
  Message& with(const std::string& key, uint64_t number);
  Message& with(const std::string& key, ConstBytes bytes);
  Message& with_text(const std::string& key, std::string_view text);

  // These throw EPROTO if the value is missing, malformed or above `most`.
  bool has(const std::string& key) const { return fields_.contains(key); }
  uint64_t number(const std::string& key, uint64_t most = UINT64_MAX) const;
  Data bytes(const std::string& key, size_t most = kBufferSize) const;
  std::string text(const std::string& key) const;

  std::string encode() const;

 private:
  const std::string& field(const std::string& key) const;

  std::string word_;
  std::map<std::string, std::string> fields_;
};

class Channel {
 public:
  explicit Channel(Fd socket);

  void send(const Message& message);
  // Null when the other side has closed. Throws if the time passes first.
  std::optional<Message> receive(Instant deadline);

  // Ends it, and waits for the other side to notice, since our port may close next.
  void hang_up() noexcept;

  wire::SocketAddress peer_address() const;

 private:
  Fd socket_;
  std::string input_;
};

// Plain TCP. These throw, with the cause.
Fd listen_tcp(const wire::SocketAddress& address);
Fd accept_tcp(const Fd& listener, Instant deadline);  // Empty if the time passes.
Fd connect_tcp(const wire::SocketAddress& source, const wire::SocketAddress& destination,
               Instant deadline);
void send_all(const Fd& socket, ConstBytes bytes);
bool wait_readable(int fd, Instant deadline);
wire::SocketAddress local_address_of(const Fd& socket);
wire::SocketAddress with_port(wire::SocketAddress address, uint16_t port);

}  // namespace softrnic::interop
