#pragma once

// Requests to rtnetlink, on top of libmnl.

#include <libmnl/libmnl.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "dataplane/wire/gid.h"

namespace softrnic::netdev {

inline uint8_t family_of(const wire::Gid& ip) { return ip.is_ipv4() ? AF_INET : AF_INET6; }

class Request {
 public:
  template <Plain Header>
  Request(uint16_t type, uint16_t flags, const Header& header) {
    message_->nlmsg_type = type;
    message_->nlmsg_flags = NLM_F_REQUEST | flags;
    std::memcpy(mnl_nlmsg_put_extra_header(message_, sizeof header), &header, sizeof header);
  }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  void put(uint16_t type, uint32_t value) { mnl_attr_put_u32(message_, type, value); }
  void put(uint16_t type, const wire::Gid& ip);
  nlmsghdr& message() { return *message_; }

 private:
  alignas(nlmsghdr) std::array<char, 256> buffer_{};
  nlmsghdr* message_ = mnl_nlmsg_put_header(buffer_.data());
};

// The attributes of a message or of a nest, by type.
class Attributes {
 public:
  explicit Attributes(ConstBytes bytes) : bytes_(bytes) {}

  ConstBytes find(uint16_t type) const;  // Empty if there is none.
  std::vector<ConstBytes> find_all(uint16_t type) const;
  template <Plain T>
  T get(uint16_t type) const {
    return load_prefix<T>(find(type));
  }
  std::string text(uint16_t type) const;
  std::optional<wire::Gid> ip(uint16_t type) const;
  Attributes nest(uint16_t type) const { return Attributes(find(type)); }

 private:
  // Leaves in `rest` what follows the attribute that it returns.
  static std::optional<ConstBytes> take(ConstBytes& rest, uint16_t type);

  ConstBytes bytes_;
};

class Netlink {
 public:
  // With `groups`, a socket that only hears of changes.
  explicit Netlink(unsigned groups = 0);

  // Calls visit(header, attributes) for each message of the answer. Returns 0 or an errno value.
  template <Plain Header, typename Visit>
  int ask(Request& request, Visit visit) {
    return exchange(request, [&](ConstBytes payload) {
      if (payload.size() < MNL_ALIGN(sizeof(Header))) return;
      visit(load<Header>(payload.data()), Attributes(payload.subspan(MNL_ALIGN(sizeof(Header)))));
    });
  }
  int tell(Request& request) {
    return exchange(request, [](ConstBytes) {});
  }

  int fd() const { return mnl_socket_get_fd(socket_.get()); }
  // Reads all notifications. True if there were any, or if some were lost.
  bool take_notifications();

 private:
  using Visitor = std::function<void(ConstBytes)>;

  int exchange(Request& request, const Visitor& visit);

  std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket_;
  std::vector<char> buffer_;
  uint32_t sequence_ = 0;
};

}  // namespace softrnic::netdev
