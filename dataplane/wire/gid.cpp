#include "dataplane/wire/gid.h"

#include <arpa/inet.h>

#include <cstring>

namespace softrnic::wire {

Gid Gid::from_raw(const void* sixteen_bytes) noexcept {
  Gid gid;
  std::memcpy(gid.bytes.data(), sixteen_bytes, sizeof gid.bytes);
  return gid;
}

std::optional<Gid> Gid::parse(const std::string& text) {
  if (Ipv4Address ip{}; ::inet_pton(AF_INET, text.c_str(), ip.data()) == 1) return from_ipv4(ip);
  if (Gid gid; ::inet_pton(AF_INET6, text.c_str(), gid.bytes.data()) == 1) return gid;
  return std::nullopt;
}

void Gid::copy_to(void* sixteen_bytes) const noexcept {
  std::memcpy(sixteen_bytes, bytes.data(), sizeof bytes);
}

std::array<char, 46> to_text(const Gid& gid) noexcept {
  std::array<char, 46> text{};
  if (gid.is_ipv4()) {
    ::inet_ntop(AF_INET, gid.ipv4().data(), text.data(), text.size());
  } else {
    ::inet_ntop(AF_INET6, gid.bytes.data(), text.data(), text.size());
  }
  return text;
}

}  // namespace softrnic::wire
