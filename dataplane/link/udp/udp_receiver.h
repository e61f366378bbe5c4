#pragma once

#include <array>
#include <memory>

#include "base/fd.h"
#include "dataplane/link/counters.h"
#include "dataplane/link/link.h"
#include "dataplane/wire/network_headers.h"
#include "dataplane/wire/socket_address.h"

namespace softrnic::link {

// Reads RoCE v2 from a socket of a UdpPortGroup, and checks the ICRC as far as a socket allows.
class UdpReceiver {
 public:
  UdpReceiver(Fd socket, wire::DeviceId device, uint8_t port, Counters& counters);

  int socket() const noexcept { return socket_.get(); }
  size_t receive(PacketSink& sink) noexcept;

 private:
  static constexpr size_t kBurst = 16;

  // The kernel may hand over many packets of one flow as one datagram.
  struct Buffer {
    wire::SocketAddress sender;
    iovec data;
    alignas(cmsghdr) std::array<std::byte, 256> control;
    std::array<std::byte, 64 * 1024> bytes;
  };

  void prepare(size_t index) noexcept;
  size_t deliver_datagram(size_t index, PacketSink& sink) noexcept;
  bool is_intact(const wire::Path& arrival, wire::Flow& flow, ConstBytes segment) noexcept;

  Fd socket_;
  wire::DeviceId device_;
  uint8_t port_;
  Counters& counters_;
  std::unique_ptr<std::array<Buffer, kBurst>> buffers_;
  std::array<mmsghdr, kBurst> headers_{};
};

}  // namespace softrnic::link
