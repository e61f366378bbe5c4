#pragma once

#include <functional>

#include "tools/interop/peer.h"

namespace softrnic::interop {

enum class Transport : uint8_t { kRoce, kIwarp };

struct Case {
  std::string name;  // GROUP/NAME
  std::string rule;
  Transport transport;
  std::function<void(Peer&)> play;
};

class Cases {
 public:
  void begin_group(std::string name, Transport transport) {
    group_ = std::move(name);
    transport_ = transport;
  }
  void add(std::string_view name, std::string rule, std::function<void(Peer&)> play) {
    all.push_back(
        {fmt::format("{}/{}", group_, name), std::move(rule), transport_, std::move(play)});
  }

  std::vector<Case> all;

 private:
  std::string group_;
  Transport transport_ = Transport::kRoce;
};

// A file in cases/ for each.
void add_responder_cases(Cases& cases);
void add_requester_cases(Cases& cases);
void add_cm_cases(Cases& cases);
void add_mpa_cases(Cases& cases);
void add_rdmap_cases(Cases& cases);
void add_terminate_cases(Cases& cases);

// Nothing, each pad length, and each side of one and of two full packets.
inline std::vector<size_t> sizes_around(size_t mtu) {
  return {0,   1,       2,       3,       4,           mtu - 3, mtu - 2,    mtu - 1,
          mtu, mtu + 1, mtu + 2, mtu + 3, 2 * mtu - 1, 2 * mtu, 2 * mtu + 1};
}

inline constexpr uint32_t kImmediate = 0x0a0b'0c0d;

}  // namespace softrnic::interop
