#include "tools/interop/control.h"

#include <netinet/tcp.h>

#include "control/words.h"
#include "tools/ladder/labels.h"

namespace softrnic::interop {
namespace {

constexpr size_t kLongestLine = 4 * kBufferSize;
constexpr size_t kLongestText = 1000;

std::string name_of(const wire::SocketAddress& address) {
  return ladder::endpoint(address.ip(), address.port());
}

Fd open_tcp(const wire::SocketAddress& address) {
  Fd socket(check(sys::socket(address.any.sa_family, SOCK_STREAM), "create a socket"));
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  check(::bind(socket.get(), &address.any, address.size()), "use the address " + name_of(address));
  return socket;
}

}  // namespace

Data initial_buffer() {
  Data buffer(kBufferSize);
  for (size_t i = 0; i < buffer.size(); ++i)
    buffer[i] = static_cast<std::byte>(i * 7 + i / 251 + 1);
  return buffer;
}

Message Message::parse(std::string_view line) {
  Message message{std::string(control::take_until(line, ' '))};
  while (!line.empty()) {
    std::string_view value = control::take_until(line, ' ');
    const std::string key(control::take_until(value, '='));
    message.fields_[key] = value;
  }
  return message;
}

Message& Message::with(const std::string& key, uint64_t number) {
  fields_[key] = fmt::format("{:x}", number);
  return *this;
}

Message& Message::with(const std::string& key, ConstBytes bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string& value = fields_[key] = {};
  for (const std::byte byte : bytes) {
    value +=
        {kDigits[std::to_integer<size_t>(byte) / 16], kDigits[std::to_integer<size_t>(byte) % 16]};
  }
  return *this;
}

Message& Message::with_text(const std::string& key, std::string_view text) {
  return with(key, std::as_bytes(std::span(text.substr(0, kLongestText))));
}

const std::string& Message::field(const std::string& key) const {
  const auto found = fields_.find(key);
  if (found == fields_.end()) fail(EPROTO, "a control message lacks its {}", key);
  return found->second;
}

uint64_t Message::number(const std::string& key, uint64_t most) const {
  const auto value = control::to_number(field(key), 16);
  if (!value || *value > most) fail(EPROTO, "the {} in a control message is out of range", key);
  return *value;
}

Data Message::bytes(const std::string& key, size_t most) const {
  const std::string_view digits = field(key);
  Data data;
  for (size_t i = 0; i < digits.size(); i += 2) {
    const auto value = control::to_number(digits.substr(i, 2), 16);
    if (!value || data.size() == most)
      fail(EPROTO, "the {} in a control message is malformed or too long", key);
    data.push_back(static_cast<std::byte>(*value));
  }
  return data;
}

std::string Message::text(const std::string& key) const {
  const Data data = bytes(key, kLongestText);
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

std::string Message::encode() const {
  std::string line = word_;
  for (const auto& [key, value] : fields_) line += fmt::format(" {}={}", key, value);
  return line + '\n';
}

Channel::Channel(Fd socket) : socket_(std::move(socket)) {}

void Channel::send(const Message& message) {
  const std::string line = message.encode();
  send_all(socket_, std::as_bytes(std::span(line)));
}

std::optional<Message> Channel::receive(Instant deadline) {
  size_t end = 0;
  while ((end = input_.find('\n')) == std::string::npos) {
    if (input_.size() > kLongestLine) fail(EPROTO, "a control message is too long");
    if (!wait_readable(socket_.get(), deadline))
      fail(ETIMEDOUT, "the other side has stopped talking");
    std::array<char, 16 * 1024> part;
    const ssize_t size = sys::recv(socket_.get(), part.data(), part.size(), 0);
    if (size <= 0) return std::nullopt;
    input_.append(part.data(), size);
  }
  Message message = Message::parse(std::string_view(input_).substr(0, end));
  input_.erase(0, end + 1);
  return message;
}

void Channel::hang_up() noexcept {
  ::shutdown(socket_.get(), SHUT_WR);
  wait_readable(socket_.get(), Clock::now() + 2s);
}

wire::SocketAddress Channel::peer_address() const {
  wire::SocketAddress address{};
  socklen_t size = sizeof address;
  check(::getpeername(socket_.get(), &address.any, &size), "learn the other side's address");
  return address;
}

Fd listen_tcp(const wire::SocketAddress& address) {
  Fd socket = open_tcp(address);
  check(::listen(socket.get(), 1), "listen on " + name_of(address));
  return socket;
}

Fd accept_tcp(const Fd& listener, Instant deadline) {
  if (!wait_readable(listener.get(), deadline)) return {};
  return Fd(
      check(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept a connection"));
}

Fd connect_tcp(const wire::SocketAddress& source, const wire::SocketAddress& destination,
               Instant deadline) {
  Fd socket = open_tcp(with_port(source, 0));
  const Duration timeout = std::max<Duration>(deadline - Clock::now(), 1ms);
  set_option(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{timeout / 1s, timeout % 1s / 1us});
  const int result = ::connect(socket.get(), &destination.any, destination.size());
  if (result < 0 && errno == EINPROGRESS) errno = ETIMEDOUT;
  check(result, "connect to " + name_of(destination));
  return socket;
}

void send_all(const Fd& socket, ConstBytes bytes) {
  while (!bytes.empty()) {
    bytes = bytes.subspan(check(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                                "write to a TCP connection"));
  }
}

bool wait_readable(int fd, Instant deadline) {
  std::array<pollfd, 1> fds{{{fd, POLLIN}}};
  while (sys::poll_until(fds, deadline) <= 0) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

wire::SocketAddress local_address_of(const Fd& socket) {
  wire::SocketAddress address{};
  socklen_t size = sizeof address;
  check(::getsockname(socket.get(), &address.any, &size), "learn a socket's address");
  return address;
}

wire::SocketAddress with_port(wire::SocketAddress address, uint16_t port) {
  (address.is_ipv4() ? address.ipv4.sin_port : address.ipv6.sin6_port) = htons(port);
  return address;
}

}  // namespace softrnic::interop
