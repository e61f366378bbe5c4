#pragma once

#include "dataplane/iwarp/buffer_pool.h"
#include "dataplane/link/counters.h"
#include "dataplane/link/stream.h"
#include "dataplane/queue/work_queues.h"

namespace softrnic::iwarp {

class QueuePair;

struct Timeouts {
  // iWARP has no RNR retry. A Send that finds no receive holds up its stream for this long before
  // it is terminated (RFC 5041, 7.1), since a NIC in software delivers in bursts that a program
  // has had no chance to keep up with. With zero it fails at once, as on most RNICs.
  Duration receive_wait = 1s;
  // How long a closing stream may stand still.
  Duration close_timeout = 10s;
};

// What the queue pairs of one iWARP engine share.
struct Shared : queue::Shared {
  Shared(link::Counters& to_keep, queue::Observer& events, StreamObserver& stream_events,
         uint64_t seed, const Timeouts& limits, memory::KeyTable* context_keys)
      : queue::Shared(events, seed, context_keys),
        counters(to_keep),
        streams(stream_events),
        timeouts(limits) {}

  link::Counters& counters;
  StreamObserver& streams;
  Timeouts timeouts;
  BufferPool buffers;
  IntrusiveFifo<QueuePair> readable;
  IntrusiveFifo<QueuePair> ready;  // To send.
};

}  // namespace softrnic::iwarp
