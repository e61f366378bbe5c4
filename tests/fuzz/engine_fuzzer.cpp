// An engine with a QP of each type, whose peer sends anything at all. Memory that was not offered
// is neither changed nor disclosed, and every request completes exactly once.
//
// The input is a series of steps: a byte of options, a 16-bit length, and a packet. Unless an
// option says otherwise, the packet is given the numbers and keys that get it past the first
// checks.

#include <algorithm>

#include "tests/fuzz/property.h"
#include "tests/sim/testbed.h"

namespace softrnic::sim {
namespace {

using tests::require;
using wire::Be24;
using wire::Be32;
using wire::Be64;

enum Option : uint8_t {
  kShiftPsn = 1 << 0,
  kKeepKeys = 1 << 1,
  kShiftAddress = 1 << 2,
  kUseWindow = 1 << 3,
  kPostMore = 1 << 4,
  kJoinNextBurst = 1 << 5,
  kLetTimersRun = 1 << 6,
  kFillLink = 1 << 7,
};

constexpr size_t kGuardSize = 256;
constexpr size_t kOpenSize = 4096;
constexpr std::byte kSecret{0x5e};

// One QP, and how many requests it has been given.
struct Subject {
  Qp* qp;
  uint64_t sends = 0;
  uint64_t receives = 0;
};

class Victim {
 public:
  Victim() {
    // The peer's bytes never include the secret, so one that leaves came from a guard.
    std::ranges::fill(memory_, kSecret);
    std::ranges::fill(open_memory(), std::byte{0});
    const memory::Region& region = host_.register_memory(open_memory());
    open_ = {region.iova, kOpenSize, region.key};
    host_.register_memory(memory_, kFullAccess, kOtherDomain);

    xrc_domain_[0] = &srq_.queue;
    const Qp& peer = net_.add_host().create_qp({.capacity = kCapacity});
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_RECV}) {
      Qp& qp = host_.create_qp({.type = type,
                                .capacity = kCapacity,
                                .xrc_domain = type == IBV_QPT_XRC_RECV ? &xrc_domain_ : nullptr});
      qp.connect(peer, {.first_psn = kFirstPsn, .retry_count = 2, .rnr_retry = 2});
      subjects_.emplace(qp.real().service(), Subject{&qp});
    }
    arrival_ = host_.route_to(peer.host().port().address()).path.reversed();
    Subject& rc = subjects_.at(wire::Service::kRc);
    window_key_ = rc.qp->post_bind(
        rc.sends++, host_.create_window(memory::Region::Kind::kWindowType2), open_, kRemoteAccess);
    for (auto& [service, subject] : subjects_) post_more(subject, 0);
    net_.run_for(1us);
  }

  void step(uint8_t options, ConstBytes input) {
    Data bytes(input.begin(), input.end());
    std::ranges::replace(bytes, kSecret, std::byte{0});
    if (const auto packet = wire::parse_packet(bytes)) {
      const auto found = subjects_.find(packet->bth.opcode.service());
      if (found != subjects_.end()) {
        if ((options & kPostMore) != 0) post_more(found->second, packet->bth.fecn_becn);
        const Data payload(packet->payload.begin(), packet->payload.end());
        const wire::Headers headers = aim(*packet, *found->second.qp, options);
        std::ranges::copy(payload, write_packet(bytes.data(), headers, payload.size()).begin());
      }
    }
    if (bytes.size() >= sizeof(wire::Bth)) net_.inject(arrival_, std::move(bytes));
    net_.conditions().room = (options & kFillLink) != 0 ? 0 : 16;
    if ((options & kJoinNextBurst) == 0) net_.run_for((options & kLetTimersRun) != 0 ? 70ms : 20us);
  }

  void check() {
    net_.run_for(20us);
    host_.engine().fail_all(net_.now());
    for (const auto& [service, subject] : subjects_) check_completions(subject);
    const auto is_secret = [](std::byte byte) { return byte == kSecret; };
    require(std::ranges::all_of(Bytes(memory_).first(kGuardSize), is_secret) &&
                std::ranges::all_of(Bytes(memory_).last(kGuardSize), is_secret),
            "the guards are untouched");
    for (const Transmission& sent : net_.history()) {
      const auto packet = wire::parse_packet(sent.bytes);
      require(static_cast<bool>(packet), "every packet that leaves is well formed");
      require(has_added_ || std::ranges::none_of(packet->payload, is_secret), "nothing leaks");
    }
  }

 private:
  static constexpr ibv_qp_cap kCapacity{16, 16, 2, 2, 0};
  static constexpr Psn kFirstPsn{0xff'fffd};
  static constexpr uint64_t kReceiveIds = 1 << 20;

  Bytes open_memory() { return Bytes(memory_).subspan(kGuardSize, kOpenSize); }

  void post_more(Subject& subject, uint8_t choice) {
    Qp& qp = *subject.qp;
    if (qp.real().config().type == IBV_QPT_XRC_RECV) {
      ibv_recv_wr request{0, nullptr, &open_, 1};
      ibv_recv_wr* bad = nullptr;
      srq_.queue.post(&request, &bad);  // It may be full.
      return;
    }
    if (qp.try_post_receive(kReceiveIds + subject.receives, {open_}) == 0) ++subject.receives;
    constexpr std::array kOpcodes{IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD,
                                  IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_WRITE};
    const ibv_sge local{open_.addr, (choice & 8) == 0 ? 8U : 2048U + 8, open_.lkey};
    if (qp.try_post({subject.sends, kOpcodes.at(choice % 5), {local}}) == 0) ++subject.sends;
  }

  wire::Headers aim(const Packet& packet, const Qp& qp, uint8_t options) {
    wire::Headers headers = packet;
    headers.bth.dest_qp = Be24(qp.real().number().value());
    const ibv_qp_attr attributes = qp.real().query();
    const Psn due =
        packet.info().is_response() ? Psn(attributes.sq_psn).previous() : Psn(attributes.rq_psn);
    const auto shift = static_cast<int8_t>((options & kShiftPsn) != 0 ? packet.psn().value() : 0);
    headers.bth.psn = Be24((due + static_cast<uint64_t>(int64_t{shift})).value());
    has_added_ |= packet.info().operation == Operation::kFetchAdd;
    has_added_ |= packet.info().has(wire::kDeth);
    if ((options & kKeepKeys) != 0) return headers;

    const Be32 key((options & kUseWindow) != 0 ? window_key_ : open_.lkey);
    const auto offset = static_cast<int16_t>(
        (options & kShiftAddress) != 0 ? packet.reth.address.value() | packet.atomic.address.value()
                                       : 0);
    headers.reth.address = headers.atomic.address = Be64(open_.addr + offset);
    headers.reth.rkey = headers.atomic.rkey = key;
    if (packet.info().has(wire::kIeth)) headers.trailer = key;
    headers.deth.qkey = Be32(kQkey);
    headers.xrceth.srq = Be24(0);
    return headers;
  }

  static void check_completions(const Subject& subject) {
    uint64_t sends = 0;
    uint64_t receives = 0;
    for (const Outcome& outcome : subject.qp->completions()) {
      const uint64_t expected = outcome.id < kReceiveIds ? sends++ : kReceiveIds + receives++;
      require(outcome.id == expected, "requests complete in order");
    }
    require(sends == subject.sends && receives == subject.receives, "every request completes");
  }

  Data memory_ = Data(kGuardSize + kOpenSize + kGuardSize);
  queue::XrcDomain xrc_domain_;
  Testbed net_{{.loss = 1}};
  Host& host_ = net_.add_host();
  Srq& srq_ = host_.create_srq(16, kDomain, &host_.create_cq(4));
  std::map<wire::Service, Subject> subjects_;
  wire::Path arrival_;
  ibv_sge open_{};
  uint32_t window_key_ = 0;
  bool has_added_ = false;  // A sum, or the checksum in a GRH area, can equal the secret.
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Victim victim;
  for (ConstBytes rest = std::as_bytes(std::span(data, size)); rest.size() >= 3;) {
    const size_t length = std::min<size_t>(load<wire::Be16>(&rest[1]).value(), rest.size() - 3);
    victim.step(static_cast<uint8_t>(rest[0]), rest.subspan(3, length));
    rest = rest.subspan(3 + length);
  }
  victim.check();
  return 0;
}

}  // namespace softrnic::sim
