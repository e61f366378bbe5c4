#include "netdev_map/netlink.h"

#include "base/error.h"

namespace softrnic::netdev {

void Request::put(uint16_t type, const wire::Gid& ip) {
  const auto bytes = std::span(ip.bytes).last(ip.is_ipv4() ? 4 : 16);
  mnl_attr_put(message_, type, bytes.size(), bytes.data());
}

std::optional<ConstBytes> Attributes::take(ConstBytes& rest, uint16_t type) {
  while (rest.size() >= sizeof(nlattr)) {
    const auto header = load<nlattr>(rest.data());
    if (header.nla_len < sizeof header || header.nla_len > rest.size()) break;
    const ConstBytes value = rest.first(header.nla_len).subspan(sizeof header);
    rest = rest.subspan(std::min<size_t>(MNL_ALIGN(header.nla_len), rest.size()));
    if ((header.nla_type & NLA_TYPE_MASK) == type) return value;
  }
  return std::nullopt;
}

ConstBytes Attributes::find(uint16_t type) const {
  ConstBytes rest = bytes_;
  return take(rest, type).value_or(ConstBytes());
}

std::vector<ConstBytes> Attributes::find_all(uint16_t type) const {
  std::vector<ConstBytes> values;
  ConstBytes rest = bytes_;
  while (const auto value = take(rest, type)) values.push_back(*value);
  return values;
}

std::string Attributes::text(uint16_t type) const {
  const ConstBytes bytes = find(type);
  if (bytes.empty()) return {};
  const auto* text = reinterpret_cast<const char*>(bytes.data());
  return {text, ::strnlen(text, bytes.size())};
}

std::optional<wire::Gid> Attributes::ip(uint16_t type) const {
  const ConstBytes bytes = find(type);
  if (bytes.size() == 4) return wire::Gid::from_ipv4(load<wire::Ipv4Address>(bytes.data()));
  if (bytes.size() == 16) return load<wire::Gid>(bytes.data());
  return std::nullopt;
}

Netlink::Netlink(unsigned groups)
    : socket_(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | (groups != 0 ? SOCK_NONBLOCK : 0)),
              mnl_socket_close),
      buffer_(32 * 1024) {
  check(socket_ ? mnl_socket_bind(socket_.get(), groups, MNL_SOCKET_AUTOPID) : -1,
        "open rtnetlink");
}

int Netlink::exchange(Request& request, const Visitor& visit) {
  nlmsghdr& message = request.message();
  message.nlmsg_seq = ++sequence_;
  if ((message.nlmsg_flags & NLM_F_DUMP) != NLM_F_DUMP) message.nlmsg_flags |= NLM_F_ACK;
  if (mnl_socket_sendto(socket_.get(), &message, message.nlmsg_len) < 0) return errno;

  // A dump that a change interrupts is read to its end all the same: a notification follows.
  for (;;) {
    auto size =
        static_cast<int>(mnl_socket_recvfrom(socket_.get(), buffer_.data(), buffer_.size()));
    if (size < 0) return errno;
    for (const auto* part = reinterpret_cast<const nlmsghdr*>(buffer_.data());
         mnl_nlmsg_ok(part, size); part = mnl_nlmsg_next(part, &size)) {
      if (part->nlmsg_seq != sequence_) continue;
      const ConstBytes payload(static_cast<const std::byte*>(mnl_nlmsg_get_payload(part)),
                               mnl_nlmsg_get_payload_len(part));
      if (part->nlmsg_type == NLMSG_DONE || part->nlmsg_type == NLMSG_ERROR) {
        return -load_prefix<int>(payload);
      }
      visit(payload);
    }
  }
}

bool Netlink::take_notifications() {
  bool any = false;
  while (::recv(fd(), buffer_.data(), buffer_.size(), MSG_DONTWAIT) >= 0 || errno == ENOBUFS) {
    any = true;
  }
  return any;
}

}  // namespace softrnic::netdev
