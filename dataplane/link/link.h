#pragma once

#include "base/bytes.h"
#include "base/phrase.h"
#include "dataplane/wire/numbers.h"
#include "dataplane/wire/path.h"

namespace softrnic::link {

class PacketSink {
 public:
  virtual ~PacketSink() = default;
  // `packet` is at least a BTH, has no ICRC, and is valid only during the call.
  virtual void deliver(const wire::Path& arrival, ConstBytes packet) noexcept = 0;
};

// Moves transport packets in bursts, in buffers that it lends. One thread at a time uses it.
class Link {
 public:
  virtual ~Link() = default;

  // Lends `size` bytes, or returns null while there is no room towards that destination. The packet
  // is sent by commit(), and forgotten if reserve() comes again first.
  virtual std::byte* reserve(const wire::Path& path, wire::Qpn destination,
                             size_t size) noexcept = 0;
  virtual void commit() noexcept = 0;
  // Ends a burst. Until then, committed packets may still be waiting here.
  virtual void flush() noexcept = 0;

  // Delivers a burst of what has arrived, and returns the number of packets.
  virtual size_t receive(PacketSink& sink) noexcept = 0;

  // True if packets for that destination lie unread by a process that is alive, and so are not
  // lost.
  virtual bool has_unread(const wire::Path& /*path*/, wire::Qpn /*destination*/) noexcept {
    return false;
  }
  // False if every packet on that path arrives, once and in order.
  virtual bool may_lose(const wire::Path& path) const noexcept { return !path.loopback; }

  // A NAK has no room for a reason. So a QP that refuses a request leaves a note, which a peer in
  // the same fabric can read. That is empty if there is none.
  virtual void leave_note(wire::Qpn /*author*/, const Phrase& /*note*/) noexcept {}
  virtual Phrase read_note(wire::Qpn /*author*/) const noexcept { return {}; }
};

}  // namespace softrnic::link
