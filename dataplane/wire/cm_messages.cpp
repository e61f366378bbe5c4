#include "dataplane/wire/cm_messages.h"

namespace softrnic::wire {
namespace {

struct MadHeader {  // IBTA vol. 1, 13.4.3
  // Base version 1, the CM's class and class version, and the method Send.
  static constexpr Octets<4> kCmSend{1, 0x07, 2, 0x03};

  Octets<4> versions_class_method = kCmSend;
  Be16 status;
  Be16 class_specific;
  Be64 transaction_id;
  Be16 attribute;
  Be16 reserved;
  Be32 attribute_modifier;
};

constexpr Opcode kUdSend(Service::kUd, Operation::kSend);

template <size_t kIndex = 0>
std::optional<CmMessage> load_message(uint16_t attribute, const std::byte* data) {
  if constexpr (kIndex == std::variant_size_v<CmMessage>) {
    return std::nullopt;
  } else {
    using Message = std::variant_alternative_t<kIndex, CmMessage>;
    static_assert(sizeof(MadHeader) + sizeof(Message) == Mad::kSize);
    if (attribute == Message::kAttribute) return load<Message>(data);
    return load_message<kIndex + 1>(attribute, data);
  }
}

template <typename... Messages>
void store_mad(std::byte* out, uint64_t transaction_id, const std::variant<Messages...>& any) {
  const auto store_if_held = [&]<typename Message>(const Message* message) {
    if (message == nullptr) return;
    const MadHeader header{.transaction_id = Be64(transaction_id),
                           .attribute = Be16(Message::kAttribute)};
    store(store(out, header), *message);
  };
  (store_if_held(std::get_if<Messages>(&any)), ...);
}

// An IPv4 address stands in the last four bytes of its field, with zeros before it.
Gid to_field(Gid address) {
  if (address.is_ipv4()) address.bytes[10] = address.bytes[11] = 0;
  return address;
}

Gid from_field(const IpCmHeader& header, const Gid& field) {
  return header.ip_version_reserved >> 4 == 4 ? Gid::from_ipv4(field.ipv4()) : field;
}

}  // namespace

std::optional<Mad> parse_mad(const Packet& packet) noexcept {
  if (packet.bth.opcode != kUdSend || packet.destination() != kManagementQp ||
      packet.deth.qkey != Be32(kManagementQkey) || packet.payload.size() != Mad::kSize) {
    return std::nullopt;
  }
  const auto header = load<MadHeader>(packet.payload.data());
  if (header.versions_class_method != MadHeader::kCmSend) return std::nullopt;
  const auto message = load_message(header.attribute.value(), &packet.payload[sizeof header]);
  if (!message) return std::nullopt;
  return Mad{header.transaction_id.value(), *message};
}

MadPacket make_mad_packet(const Mad& mad, Psn psn) noexcept {
  const Headers headers{
      .bth = Bth::make(kUdSend, kManagementQp, psn),
      .deth = {.qkey = Be32(kManagementQkey), .source_qp = Be24(kManagementQp.value())}};
  MadPacket packet{};
  const Bytes payload = write_packet(packet.data(), headers, Mad::kSize);
  store_mad(payload.data(), mad.transaction_id, mad.message);
  return packet;
}

IpCmHeader IpCmHeader::make(const Gid& source, uint16_t source_port,
                            const Gid& destination) noexcept {
  return {.ip_version_reserved = static_cast<uint8_t>(source.is_ipv4() ? 0x40 : 0x60),
          .source_port = Be16(source_port),
          .source_field = to_field(source),
          .destination_field = to_field(destination)};
}

bool IpCmHeader::is_valid() const noexcept {
  const unsigned ip_version = ip_version_reserved >> 4;
  return version >> 4 == 0 && (ip_version == 4 || ip_version == 6);
}

Gid IpCmHeader::source() const noexcept { return from_field(*this, source_field); }
Gid IpCmHeader::destination() const noexcept { return from_field(*this, destination_field); }

}  // namespace softrnic::wire
