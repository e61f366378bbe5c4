#pragma once

// What the parsers of SPECs, rules and profiles share.

#include <optional>
#include <string>
#include <vector>

#include "dataplane/wire/gid.h"

namespace softrnic::control {

// Returns what comes before the next separator, and leaves in `text` what comes after it.
std::string_view take_until(std::string_view& text, char separator);
std::optional<uint64_t> to_number(std::string_view text, int base = 10);
std::string to_lower(std::string_view text);

// As `ip` takes it. Sets `scope` if the text ends in %NETDEV.
wire::Gid parse_address(const std::string& text, uint32_t& scope);
// Throws if the address is link-local and has none.
void require_scope(const wire::Gid& ip, uint32_t scope);

// `choices` are separated by |.
std::string_view choice_at(size_t place, std::string_view choices);
// Ignores letter case. Throws EINVAL, with the nearest choice, if the value is none of them.
uint8_t place_among(std::string_view key, std::string_view value, std::string_view choices);
// "did you mean 'x'? ", or nothing if no choice is near.
std::string suggest(std::string_view word, std::string_view choices);

}  // namespace softrnic::control
