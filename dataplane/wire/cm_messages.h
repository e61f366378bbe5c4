#pragma once

// The communication management datagrams (IBTA vol. 1, chapter 12), and the RDMA IP CM header
// (annex A11). The defaults are the values that RoCE uses.

#include <optional>
#include <variant>

#include "dataplane/wire/gid.h"
#include "dataplane/wire/packet.h"

namespace softrnic::wire {

template <size_t kSize>
using Octets = std::array<uint8_t, kSize>;

inline constexpr uint32_t kManagementQkey = 0x8001'0000;

struct CmPath {  // 12.6.5
  Be16 local_lid;
  Be16 remote_lid;
  Gid local_gid;
  Gid remote_gid;
  Be32 flow_label_rate;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  uint8_t sl_subnet_local = 0;
  uint8_t ack_timeout_reserved = 0;

  constexpr uint32_t flow_label() const { return flow_label_rate.value() >> 12; }
  constexpr uint8_t ack_timeout() const { return ack_timeout_reserved >> 3; }
};

struct Req {  // Request for communication: 12.6.5
  static constexpr uint16_t kAttribute = 0x10;

  Be32 local_id;
  Be32 reserved1;
  Be64 service_id;
  Be64 ca_guid;
  Be32 reserved2;
  Be32 qkey;
  Be24 qpn;
  uint8_t responder_resources = 0;
  Be24 local_eecn;
  uint8_t initiator_depth = 0;
  Be24 remote_eecn;
  uint8_t remote_timeout_service_flow = 0;
  Be24 starting_psn;
  uint8_t local_timeout_retry = 0;
  Be16 pkey{kDefaultPkey};
  uint8_t mtu_rdc_rnr_retry = 0;
  uint8_t cm_retries_srq_extended = 0;
  CmPath primary;
  CmPath alternate;
  Octets<92> private_data{};

  constexpr uint8_t remote_response_timeout() const { return remote_timeout_service_flow >> 3; }
  constexpr uint8_t transport_service() const { return remote_timeout_service_flow >> 1 & 0b11; }
  constexpr uint8_t flow_control() const { return remote_timeout_service_flow & 1; }
  constexpr uint8_t local_response_timeout() const { return local_timeout_retry >> 3; }
  constexpr uint8_t retry_count() const { return local_timeout_retry & 0b111; }
  constexpr uint8_t mtu() const { return mtu_rdc_rnr_retry >> 4; }
  constexpr uint8_t rnr_retry_count() const { return mtu_rdc_rnr_retry & 0b111; }
  constexpr uint8_t max_cm_retries() const { return cm_retries_srq_extended >> 4; }
  constexpr uint8_t srq() const { return cm_retries_srq_extended >> 3 & 1; }
  constexpr uint8_t extended_transport() const { return cm_retries_srq_extended & 0b111; }
};

// Which message an MRA or a REJ answers.
enum class Answered : uint8_t { kReq = 0x00, kRep = 0x40, kOther = 0x80 };

struct Mra {  // Message receipt acknowledgement: 12.6.6
  static constexpr uint16_t kAttribute = 0x11;

  Be32 local_id;
  Be32 remote_id;
  Answered answered = Answered::kReq;
  uint8_t timeout_reserved = 0;
  Octets<222> private_data{};

  constexpr uint8_t service_timeout() const { return timeout_reserved >> 3; }
};

enum class RejectReason : uint8_t {  // 12.6.7.2
  kNoResources = 3,
  kTimeout = 4,
  kInvalidCommId = 6,
  kInvalidServiceId = 8,
  kInvalidTransportService = 9,
  kStaleConnection = 10,
  kInvalidGid = 12,
  kInvalidMtu = 26,
  kConsumer = 28,
  kVendorOptionUnsupported = 35,
};

struct Rej {  // Reject: 12.6.7
  static constexpr uint16_t kAttribute = 0x12;

  Be32 local_id;
  Be32 remote_id;
  Answered answered = Answered::kReq;
  uint8_t info_length_reserved = 0;
  Be16 reason;
  Octets<72> additional_info{};
  Octets<148> private_data{};
};

struct Rep {  // Reply to a request: 12.6.8
  static constexpr uint16_t kAttribute = 0x13;

  Be32 local_id;
  Be32 remote_id;
  Be32 qkey;
  Be24 qpn;
  uint8_t reserved1 = 0;
  Be24 eecn;
  uint8_t reserved2 = 0;
  Be24 starting_psn;
  uint8_t reserved3 = 0;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t ack_delay_failover_flow = 0;
  uint8_t rnr_retry_srq = 0;
  Be64 ca_guid;
  Octets<196> private_data{};

  constexpr uint8_t flow_control() const { return ack_delay_failover_flow & 1; }
  constexpr uint8_t rnr_retry_count() const { return rnr_retry_srq >> 5; }
  constexpr uint8_t srq() const { return rnr_retry_srq >> 4 & 1; }
};

struct Rtu {  // Ready to use: 12.6.9
  static constexpr uint16_t kAttribute = 0x14;

  Be32 local_id;
  Be32 remote_id;
  Octets<224> private_data{};
};

struct Dreq {  // Request for disconnection: 12.6.10
  static constexpr uint16_t kAttribute = 0x15;

  Be32 local_id;
  Be32 remote_id;
  Be24 remote_qpn;
  uint8_t reserved = 0;
  Octets<220> private_data{};
};

struct Drep {  // Reply to a request for disconnection: 12.6.11
  static constexpr uint16_t kAttribute = 0x16;

  Be32 local_id;
  Be32 remote_id;
  Octets<224> private_data{};
};

struct SidrReq {  // Service id resolution request: 12.11.1
  static constexpr uint16_t kAttribute = 0x17;

  Be32 request_id;
  Be16 pkey{kDefaultPkey};
  Be16 reserved;
  Be64 service_id;
  Octets<216> private_data{};
};

enum class SidrStatus : uint8_t { kValid = 0, kUnsupported = 1, kRejected = 2, kNoQp = 3 };

struct SidrRep {  // Service id resolution response: 12.11.2
  static constexpr uint16_t kAttribute = 0x18;

  Be32 request_id;
  SidrStatus status = SidrStatus::kValid;
  uint8_t info_length = 0;
  Be16 reserved1;
  Be24 qpn;
  uint8_t reserved2 = 0;
  Be64 service_id;
  Be32 qkey;
  Octets<72> additional_info{};
  Octets<136> private_data{};
};

using CmMessage = std::variant<Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep>;

struct Mad {  // Management datagram: 13.4.2
  static constexpr size_t kSize = 256;

  uint64_t transaction_id = 0;
  CmMessage message;
};

// Null for anything but a CM datagram to QP 1.
std::optional<Mad> parse_mad(const Packet& packet) noexcept;

using MadPacket = std::array<std::byte, sizeof(Bth) + sizeof(Deth) + Mad::kSize>;
MadPacket make_mad_packet(const Mad& mad, Psn psn) noexcept;

// Starts the private data of a REQ or a SIDR_REQ: A11.4.
struct IpCmHeader {
  uint8_t version = 0;
  uint8_t ip_version_reserved = 0;
  Be16 source_port;
  Gid source_field;
  Gid destination_field;

  static IpCmHeader make(const Gid& source, uint16_t source_port, const Gid& destination) noexcept;
  bool is_valid() const noexcept;
  Gid source() const noexcept;
  Gid destination() const noexcept;
};
static_assert(sizeof(IpCmHeader) == 36);

// A11.3: the port space is 0x01 followed by the IP protocol number.
constexpr Be64 service_id(uint16_t port_space, uint16_t port) {
  return Be64(uint64_t{port_space} << 16 | port);
}

}  // namespace softrnic::wire
