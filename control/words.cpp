#include "control/words.h"

#include <net/if.h>
#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace softrnic::control {
namespace {

size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == other[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::optional<uint64_t> to_number(std::string_view text, int base) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

wire::Gid parse_address(const std::string& text, uint32_t& scope) {
  const size_t percent = text.find('%');
  const auto ip = wire::Gid::parse(text.substr(0, percent));
  if (!ip) fail(EINVAL, "'{}' is not an IP address: give one such as 192.0.2.1", text);
  if (percent != std::string::npos) {
    scope = ::if_nametoindex(&text[percent + 1]);
    if (scope == 0) fail(ENODEV, "there is no netdev {}: `ip link` lists them", &text[percent + 1]);
  }
  return *ip;
}

void require_scope(const wire::Gid& ip, uint32_t scope) {
  if (scope == 0 && ip.is_link_local())
    fail(EINVAL, "{0} is link-local, and needs its netdev: write {0}%NETDEV", ip);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::string_view choice_at(size_t place, std::string_view choices) {
  for (; place > 0; --place) take_until(choices, '|');
  return take_until(choices, '|');
}

uint8_t place_among(std::string_view key, std::string_view value, std::string_view choices) {
  const std::string lower = to_lower(value);
  uint8_t place = 0;
  for (std::string_view rest = choices; !rest.empty(); ++place) {
    if (take_until(rest, '|') == lower) return place;
  }
  fail(EINVAL, "{} cannot be '{}': {}use {}", key, value, suggest(value, choices), choices);
}

std::string suggest(std::string_view word, std::string_view choices) {
  const std::string lower = to_lower(word.substr(0, 64));
  std::string_view nearest;
  size_t least = lower.size() / 2 + 1;
  while (!choices.empty()) {
    const std::string_view choice = take_until(choices, '|');
    if (const size_t distance = edit_distance(lower, choice); distance < least) {
      least = distance;
      nearest = choice;
    }
  }
  return nearest.empty() ? "" : fmt::format("did you mean '{}'? ", nearest);
}

}  // namespace softrnic::control
