#include "provider/kernel/netlink/message.h"

#include <libmnl/libmnl.h>

#include <algorithm>
#include <string>

namespace softrnic::provider::netlink {

std::vector<Message> Message::split(ConstBytes datagram) {
  std::vector<Message> messages;
  auto left = static_cast<int>(datagram.size());
  for (const auto* header = reinterpret_cast<const nlmsghdr*>(datagram.data());
       mnl_nlmsg_ok(header, left); header = mnl_nlmsg_next(header, &left)) {
    const auto* payload = static_cast<const std::byte*>(mnl_nlmsg_get_payload(header));
    messages.emplace_back(*header).append({payload, mnl_nlmsg_get_payload_len(header)});
  }
  return messages;
}

void Message::set_header(nlmsghdr header) {
  header.nlmsg_len = bytes_.size();
  store(bytes_.data(), header);
}

nlmsghdr* Message::with_room_for(size_t size) {
  bytes_.resize(bytes_.size() + MNL_ALIGN(size));
  return reinterpret_cast<nlmsghdr*>(bytes_.data());
}

Message& Message::append(ConstBytes payload) {
  void* place = mnl_nlmsg_put_extra_header(with_room_for(payload.size()), payload.size());
  std::ranges::copy(payload, static_cast<std::byte*>(place));
  return *this;
}

Message& Message::put_bytes(uint16_t type, ConstBytes value) {
  mnl_attr_put(with_room_for(MNL_ATTR_HDRLEN + value.size()), type, value.size(), value.data());
  return *this;
}

Message& Message::put_text(uint16_t type, std::string_view text) {
  mnl_attr_put_strz(with_room_for(MNL_ATTR_HDRLEN + text.size() + 1), type,
                    std::string(text).c_str());
  return *this;
}

const nlattr* Message::find(uint16_t type) const {
  std::pair<uint16_t, const nlattr*> search{type, nullptr};
  const auto visit = [](const nlattr* attribute, void* data) {
    auto& [wanted, found] = *static_cast<decltype(search)*>(data);
    if (mnl_attr_get_type(attribute) == wanted) found = attribute;
    return found != nullptr ? MNL_CB_STOP : MNL_CB_OK;
  };
  mnl_attr_parse(reinterpret_cast<const nlmsghdr*>(bytes_.data()), 0, visit, &search);
  return search.second;
}

std::optional<uint32_t> Message::number(uint16_t type) const {
  const nlattr* attribute = find(type);
  if (attribute == nullptr || mnl_attr_validate(attribute, MNL_TYPE_U32) != 0) return std::nullopt;
  return mnl_attr_get_u32(attribute);
}

std::string_view Message::text(uint16_t type) const {
  const nlattr* attribute = find(type);
  if (attribute == nullptr) return {};
  const std::string_view padded(mnl_attr_get_str(attribute), mnl_attr_get_payload_len(attribute));
  return padded.substr(0, padded.find('\0'));
}

}  // namespace softrnic::provider::netlink
