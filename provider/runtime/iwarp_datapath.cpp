#include "dataplane/fault/fault_capture_streams.h"
#include "dataplane/iwarp/engine.h"
#include "provider/runtime/datapath.h"

namespace softrnic::provider {
namespace {

class IwarpDatapath final : public Datapath, iwarp::StreamObserver, link::PacketSink {
 public:
  IwarpDatapath(Attachment& attachment, memory::KeyTable& keys, queue::Observer& observer)
      : attachment_(attachment),
        counters_(attachment.rings.counters()),
        streams_(attachment.memory->faults(), attachment.capture, attachment.identity.run,
                 attachment.identity.device),
        engine_(attachment.identity.qp_range, streams_, counters_, observer, *this,
                unpredictable_seed(), {}, &keys) {}

  queue::Engine& engine() noexcept override { return engine_; }
  queue::Engine::Activity progress(Instant now) noexcept override {
    if (attachment_.rings.receive(*this) > 0) attachment_.rings.flush();
    return engine_.progress(now);
  }

  void add_waits(std::vector<pollfd>& waits) const override {
    waits.push_back({streams_.tcp().fd(), POLLIN});
  }
  Instant next_deadline() const noexcept override { return streams_.next_deadline(); }

  void connect_qp(const control::StreamOffer& offer, Fd socket) override {
    engine_.connect_qp(offer.qp_number, streams_.adopt(std::move(socket), offer.qp_number),
                       offer.terms, Clock::now());
  }
  void close_qp(uint32_t qp_number) noexcept override { engine_.close_qp(qp_number, Clock::now()); }

  void cut_off() noexcept override { engine_.fail_all(Clock::now()); }

 private:
  // A RoCE QP can name one of our QP numbers. Its packets are dropped, so that it times out.
  void deliver(const wire::Path& /*arrival*/, ConstBytes /*packet*/) noexcept override {}

  void on_stream_ended(uint32_t qp_number, iwarp::StreamEnd end) noexcept override {
    const control::StreamEnded notice{qp_number, end == iwarp::StreamEnd::kClosed};
    attachment_.notices.post(control::Message::of(notice));
  }
  void on_sent(size_t fpdus, size_t bytes) noexcept override {
    counters_.count(link::LinkKind::kTcp, link::Traffic::kTxPackets, fpdus);
    counters_.count(link::LinkKind::kTcp, link::Traffic::kTxBytes, bytes);
  }
  void on_received(size_t fpdus, size_t bytes) noexcept override {
    counters_.count(link::LinkKind::kTcp, link::Traffic::kRxPackets, fpdus);
    counters_.count(link::LinkKind::kTcp, link::Traffic::kRxBytes, bytes);
  }

  Attachment& attachment_;
  link::Counters& counters_;
  iwarp::FaultCaptureStreams streams_;
  iwarp::Engine engine_;
};

}  // namespace

std::unique_ptr<Datapath> Datapath::for_iwarp(Attachment& attachment, memory::KeyTable& keys,
                                              queue::Observer& observer) {
  return std::make_unique<IwarpDatapath>(attachment, keys, observer);
}

}  // namespace softrnic::provider
