#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace softrnic::wire {

using Ipv4Address = std::array<uint8_t, 4>;
using MacAddress = std::array<uint8_t, 6>;

// The order of a port's GIDs: ours, or as Linux gives them, with a link-local one first.
enum class GidLayout : uint8_t { kOwn, kLinuxV2, kLinuxBoth };

// A RoCE GID is an IPv6 address, or an IPv4 address in its mapped form. It serves as the type of
// every IP address in the project.
struct Gid {
  std::array<uint8_t, 16> bytes{};

  static constexpr Gid from_ipv4(Ipv4Address ip) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ip[0], ip[1], ip[2], ip[3]}};
  }
  static Gid from_raw(const void* sixteen_bytes) noexcept;
  static std::optional<Gid> parse(const std::string& text);

  void copy_to(void* sixteen_bytes) const noexcept;
  constexpr Ipv4Address ipv4() const { return {bytes[12], bytes[13], bytes[14], bytes[15]}; }

  bool is_ipv4() const noexcept {
    return __builtin_memcmp(bytes.data(), from_ipv4({}).bytes.data(), 12) == 0;
  }
  bool is_unspecified() const noexcept { return *this == Gid{} || *this == from_ipv4({}); }
  bool is_multicast() const noexcept {
    return is_ipv4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff;
  }
  bool is_link_local() const noexcept { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  bool is_loopback() const noexcept {
    return is_ipv4() ? bytes[12] == 127
                     : *this == Gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  }

  bool operator==(const Gid& other) const noexcept {
    return __builtin_memcmp(bytes.data(), other.bytes.data(), sizeof bytes) == 0;
  }
  auto operator<=>(const Gid&) const = default;
};

// As `ip` prints it, with a terminating NUL.
std::array<char, 46> to_text(const Gid& gid) noexcept;

}  // namespace softrnic::wire

template <>
struct fmt::formatter<softrnic::wire::Gid> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const softrnic::wire::Gid& gid, format_context& context) {
    return fmt::format_to(context.out(), "{}", to_text(gid).data());
  }
};
