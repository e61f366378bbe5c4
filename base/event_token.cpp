#include "base/event_token.h"

#include <tuple>

namespace softrnic {

EventToken::EventToken() { std::tie(reader_, writer_) = socket_pair(SOCK_STREAM); }

void EventToken::renew() noexcept {
  const char token = 0;
  if (sys::send(writer_.get(), &token, 1, MSG_DONTWAIT) != 1) return;
  withdraw();  // The old token goes only now, so that the descriptor never looks empty.
  present_ = true;
}

void EventToken::withdraw() noexcept {
  char token = 0;
  if (std::exchange(present_, false)) sys::recv(reader_.get(), &token, 1, MSG_DONTWAIT);
}

int wait_for_token(int reader) {
  char token = 0;
  const ssize_t size = ::recv(reader, &token, 1, MSG_PEEK);
  if (size < 0) return errno;
  return size == 0 ? ENODEV : 0;
}

}  // namespace softrnic
