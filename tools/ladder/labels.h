#pragma once

// One line of text for each kind of packet.

#include <string>

#include "dataplane/wire/cm_messages.h"
#include "dataplane/wire/mpa_setup.h"
#include "dataplane/wire/rdmap.h"

namespace softrnic::ladder {

std::string name_of(wire::Opcode opcode);
std::string name_of(wire::Syndrome syndrome);
std::string_view name_of(const wire::CmMessage& message);
std::string_view name_of(wire::Rtr rtr);
std::string name_of(wire::Cause cause);

std::string label(const wire::Packet& packet);
std::string label(const wire::CmMessage& message);
std::string label(const wire::MpaFrame& frame);
// The payload may be cut short, so its size comes apart.
std::string label(const wire::Segment& segment, size_t payload_size);

// As in 192.0.2.1:7471 and [2001:db8::1]:7471.
std::string endpoint(const wire::Gid& ip, uint16_t port);
// With a unit that suits it.
std::string label(Duration duration);

}  // namespace softrnic::ladder
