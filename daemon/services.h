#pragma once

#include "control/fabric_directory.h"
#include "control/installation.h"
#include "daemon/event_loop.h"
#include "daemon/slot_pool.h"
#include "dataplane/link/ring/ring_link.h"
#include "netdev_map/netdev_map.h"

namespace softrnic::daemon {

// What all devices of a fabric share.
struct Services {
  Services(control::FabricDirectory where, control::Installation parts)
      : directory(std::move(where)), installation(std::move(parts)) {}

  control::FabricDirectory directory;
  control::Installation installation;
  EventLoop loop;
  netdev::Host host;
  netdev::NetdevMap netdevs{host};
  link::FabricMemory memory = link::FabricMemory::create();
  SlotPool slots{memory};
  link::RingLink rings{memory, wire::kDaemonSlot, memory.open_slot(wire::kDaemonSlot)};
};

}  // namespace softrnic::daemon
