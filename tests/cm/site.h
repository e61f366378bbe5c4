#pragma once

// The connection manager on the simulated network, and short ways to play the programs that use it.

#include <memory>

#include "cm/ib/transport.h"
#include "cm/manager.h"
#include "tests/sim/testbed.h"

namespace softrnic::cm {

void PrintTo(EventType type, std::ostream* out);

}  // namespace softrnic::cm

namespace softrnic::sim {

using cm::EventType;
using cm::PortSpace;

inline constexpr uint16_t kPort = 7471;
inline constexpr wire::DeviceId kDevice = 0;

wire::Gid ip(const std::string& text);
cm::Address address(const std::string& text, uint16_t port = 0);

class Site;

// An id as its program sees it. A request that fails throws.
class End {
 public:
  End(Site& site, cm::Handle handle, uint64_t uid) : site_(site), handle_(handle), uid_(uid) {}

  cm::Id& id() const;
  bool exists() const { return exists_; }
  uint32_t qp_number() const { return static_cast<uint32_t>(uid_); }
  ibv_qp_attr qp_attributes(ibv_qp_state state) const;

  void bind(const cm::Address& local) const;
  void listen(uint32_t backlog = 0) const;
  void resolve(const cm::Address& remote, Duration timeout = 2s) const;
  // Without a QP number, these two give qp_number().
  void connect(cm::Parameters parameters = {}) const;
  void accept(cm::Parameters parameters = {}) const;
  void reject(const cm::PrivateData& data = {}, uint8_t reason = 0) const;
  void establish() const;
  void notify() const;
  void disconnect() const;
  // Returns the number of events that were handed out.
  uint32_t destroy();

  // These read the site's channel first.
  const std::vector<cm::Event>& history();
  std::vector<EventType> news();  // Since the last call.
  const cm::Event& last() { return history().at(history().size() - 1); }
  // The ids that a listener has spawned. The history of each starts with its request.
  const std::vector<End*>& requests();

 private:
  friend class Site;

  Site& site_;
  cm::Handle handle_;
  uint64_t uid_;
  bool exists_ = true;
  std::vector<cm::Event> history_;
  size_t told_ = 0;
  std::vector<End*> requests_;
};

// A machine's daemon with one device. It has one address on the network, and the loopback ones.
class Site final : private Node,
                   private link::PacketSink,
                   private cm::IbTransport::Sender,
                   private netdev::Resolver {
 public:
  Site(Network& network, const std::string& address);

  cm::Manager& manager() { return manager_; }
  cm::IbTransport& transport() { return transport_; }
  cm::ChannelId channel() const { return channel_; }
  Instant now() const { return network_.now(); }
  cm::Address at(uint16_t port) const { return cm::Address::of(port_.address(), port, 1); }
  std::deque<End>& ends() { return ends_; }
  bool is_empty() const;

  End& create(PortSpace space = PortSpace::kTcp, ibv_qp_type type = IBV_QPT_RC);
  End& listen(uint16_t port = kPort, uint32_t backlog = 0, PortSpace space = PortSpace::kTcp);
  // An id that is ready to connect, with no news.
  End& route_to(const cm::Address& remote, PortSpace space = PortSpace::kTcp,
                ibv_qp_type type = IBV_QPT_RC);
  End& call(const cm::Address& remote, const cm::Parameters& parameters = {},
            PortSpace space = PortSpace::kTcp);
  void read_events();

  // What the resolver says.
  uint8_t mtu = IBV_MTU_4096;
  bool has_address = true;
  bool has_routes = true;
  bool has_neighbours = true;
  unsigned solicitations = 0;

 private:
  End& adopt(cm::Handle handle);

  bool run(Instant now) override;
  Instant deadline() const override;
  void deliver(const wire::Path& arrival, ConstBytes packet) noexcept override;
  void send(const wire::Path& path, ConstBytes packet) override;

  netdev::Resolution locate(const netdev::View& view, const netdev::Address& local) override;
  netdev::Resolution resolve(const netdev::View& view, const netdev::RouteQuery& query) override;
  netdev::Resolution reply_to(const wire::Path& arrival) override;
  bool reaches(const netdev::Resolution& resolution, bool solicits) override;

  Network& network_;
  Port port_;
  cm::IbTransport transport_;
  cm::Manager manager_;
  cm::ChannelId channel_;
  std::deque<Transmission> loopback_;
  std::deque<End> ends_;
};

template <typename Message>
std::optional<Message> message_in(const Packet& packet) {
  const auto mad = wire::parse_mad(packet);
  const Message* message = mad ? std::get_if<Message>(&mad->message) : nullptr;
  return message != nullptr ? std::optional(*message) : std::nullopt;
}

struct Ends {
  End& active;
  End& passive;
};

// Two sites, and a listener on the second.
class TwoSites : public Testbed {
 public:
  explicit TwoSites(const Conditions& conditions = {}) : Testbed(conditions) {}

  // Long enough for every message to arrive, and too short for any to be repeated.
  void settle() { run_for(1ms); }
  // These leave no news on the ids.
  Ends request(const cm::Parameters& parameters = {});
  Ends establish();

  template <typename Message>
  void lose(unsigned count) {
    drop(count, [](const Packet& packet) { return message_in<Message>(packet).has_value(); });
  }
  template <typename Message>
  std::vector<Message> sent() const {
    std::vector<Message> messages;
    for (const Transmission& one : history()) {
      if (const auto message = message_in<Message>(one.packet())) messages.push_back(*message);
    }
    return messages;
  }
  // Delivers once more every message so far.
  void replay();
  void send_to_server(const wire::CmMessage& message);

  Site client{*this, "192.0.2.1"};
  Site server{*this, "192.0.2.2"};
  End& listener = server.listen();
};

}  // namespace softrnic::sim
