#include "dataplane/link/ring/fabric_memory.h"

namespace softrnic::link {
namespace {

using wire::kSlots;
using wire::Slot;

constexpr size_t kLargestPage = 64 * 1024;
constexpr size_t kStatesSize =
    round_up(kSlots * sizeof(SlotState) + sizeof(FaultTable), kLargestPage);
constexpr size_t kRingSize = round_up(sizeof(Ring), kLargestPage);

constexpr size_t ring_offset(size_t from, size_t to) {
  return kStatesSize + (to * kSlots + from) * kRingSize;
}

}  // namespace

FabricMemory FabricMemory::create() {
  Fd file(check(::memfd_create("softrnic", MFD_CLOEXEC), "create the fabric's shared memory"));
  check(::ftruncate(file.get(), ring_offset(0, kSlots)), "size the fabric's shared memory");
  return FabricMemory(std::move(file));
}

FabricMemory::FabricMemory(Fd file) : file_(std::move(file)), states_(file_.get(), 0, kStatesSize) {
  check(states_ ? 0 : -1, "map the fabric's shared memory");
}

Mapping FabricMemory::map_ring(Slot from, Slot to) const noexcept {
  return {file_.get(), ring_offset(from, to), kRingSize};
}

Fd FabricMemory::open_slot(Slot slot) {
  Fd doorbell(check(sys::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK), "create a doorbell"));
  SlotState& opened = state(slot);
  auto* name = reinterpret_cast<sockaddr*>(&opened.doorbell);
  name->sa_family = AF_UNIX;
  check(::bind(doorbell.get(), name, sizeof(sa_family_t)), "name a doorbell");  // Linux picks one.
  opened.doorbell_size = sizeof opened.doorbell;
  check(::getsockname(doorbell.get(), name, &opened.doorbell_size), "name a doorbell");
  opened.wants_doorbell = opened.late_ack.is_owed = false;
  opened.counters.clear();
  ++opened.generation;
  return doorbell;
}

void FabricMemory::close_slot(Slot slot) noexcept { ++state(slot).generation; }

void FabricMemory::reclaim_slot(Slot slot) noexcept {
  const auto free_ring = [this](Slot from, Slot to) {
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(ring_offset(from, to)), kRingSize);
  };
  state(slot).knocking.take_each([](Slot) {});
  state(slot).peers.take_each([&](Slot peer) {
    free_ring(slot, peer);
    free_ring(peer, slot);
  });
}

}  // namespace softrnic::link
