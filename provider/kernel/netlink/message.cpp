#include "provider/kernel/netlink/message.h"

#include <algorithm>
#include <string>

namespace softrnic::provider::netlink {
namespace {

ConstBytes after(ConstBytes bytes, size_t item_size) {
  return bytes.subspan(std::min(round_up(item_size, NLMSG_ALIGNTO), bytes.size()));
}

}  // namespace

std::vector<Message> Message::split(ConstBytes datagram) {
  std::vector<Message> messages;
  for (;;) {
    const auto header = load_prefix<nlmsghdr>(datagram);
    if (header.nlmsg_len < sizeof header || header.nlmsg_len > datagram.size()) return messages;
    messages.emplace_back(header).append(datagram.first(header.nlmsg_len).subspan(sizeof header));
    datagram = after(datagram, header.nlmsg_len);
  }
}

void Message::set_header(nlmsghdr header) {
  header.nlmsg_len = bytes_.size();
  store(bytes_.data(), header);
}

Message& Message::append(ConstBytes payload) {
  const size_t start = bytes_.size();
  bytes_.resize(round_up(start + payload.size(), NLMSG_ALIGNTO));
  std::ranges::copy(payload, bytes_.data() + start);
  set_header(header());
  return *this;
}

Message& Message::put_bytes(uint16_t type, ConstBytes value) {
  const nlattr attribute{static_cast<uint16_t>(sizeof attribute + value.size()), type};
  return append(bytes_of(attribute)).append(value);
}

Message& Message::put_text(uint16_t type, std::string_view text) {
  const std::string terminated(text);
  return put_bytes(type, std::as_bytes(std::span(terminated.c_str(), text.size() + 1)));
}

ConstBytes Message::find(uint16_t type) const {
  for (ConstBytes rest = bytes().subspan(sizeof(nlmsghdr));;) {
    const auto attribute = load_prefix<nlattr>(rest);
    if (attribute.nla_len < sizeof attribute || attribute.nla_len > rest.size()) return {};
    if ((attribute.nla_type & NLA_TYPE_MASK) == type)
      return rest.first(attribute.nla_len).subspan(sizeof attribute);
    rest = after(rest, attribute.nla_len);
  }
}

std::optional<uint32_t> Message::number(uint16_t type) const {
  const ConstBytes value = find(type);
  if (value.size() != sizeof(uint32_t)) return std::nullopt;
  return load<uint32_t>(value.data());
}

std::string_view Message::text(uint16_t type) const {
  const ConstBytes value = find(type);
  const std::string_view padded(reinterpret_cast<const char*>(value.data()), value.size());
  return padded.substr(0, padded.find('\0'));
}

}  // namespace softrnic::provider::netlink
