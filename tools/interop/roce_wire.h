#pragma once

#include <functional>

#include "tools/interop/packets.h"

namespace softrnic::interop {

// The tester's port as one case sees it. All that it sends and takes goes on the timeline.
class RoceWire {
 public:
  // Whether a packet belongs to this case, and is not left over from an earlier one.
  using Filter = std::function<bool(const wire::Packet&)>;

  // Without a version, it is that of the run.
  RoceWire(Peer& peer, Filter filter, std::optional<wire::RoceVersion> version = {});

  const wire::Path& path() const { return path_; }
  void send(const Packet& packet);
  // Fails the case if a corrupt packet comes.
  std::optional<Packet> receive(Instant deadline);

 private:
  Peer& peer_;
  Filter filter_;
  wire::Path path_;
  uint64_t corrupt_count_;
  bool has_sent_ = false;
};

}  // namespace softrnic::interop
