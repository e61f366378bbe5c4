// A connection manager with ids in every state gets any commands from its program, and any CM
// messages from its peer. Once the program has gone, nothing may be left.

#include "cm/ucma/commands.h"
#include "tests/cm/site.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/property.h"

namespace softrnic::sim {
namespace {

constexpr uint8_t kCommands = 26;

void run_command(Site& site, cm::ChannelId channel, tests::Input& input) {
  const uint8_t code = input.byte() % kCommands;
  try {
    cm::ucma::execute(site.manager(), channel, code, input.chunk(), site.now());
  } catch (const Error&) {
    return;  // As most commands are.
  }
}

// A message made from nothing would never name a connection, so this changes an earlier one.
void send_changed(TwoSites& net, tests::Input& input) {
  Transmission earlier = net.history()[input.byte() % net.history().size()];
  for (unsigned changes = input.byte() % 8; changes > 0; --changes) {
    const size_t place =
        (sizeof(wire::Bth) + sizeof(wire::Deth) + input.byte()) % earlier.bytes.size();
    earlier.bytes[place] = std::byte{input.byte()};
  }
  net.inject(earlier.path, earlier.bytes);
}

void play(tests::Input input) {
  TwoSites net;
  net.establish();
  net.request();
  net.server.listen(kPort, 0, PortSpace::kUdp);
  net.client.call(net.server.at(kPort), {}, PortSpace::kUdp);
  net.client.route_to(net.server.at(kPort));
  const std::array<Site*, 2> sites{&net.client, &net.server};
  for (Site* site : sites) site->manager().open_channel({kDevice}, [](bool) {});

  for (unsigned steps = 0; steps < 64 && !input.is_empty(); ++steps) {
    const uint8_t step = input.byte();
    Site& site = *sites[step & 1];
    if (step < 0xa0) run_command(site, site.channel() + (step >> 1 & 1), input);
    if (step >= 0xa0 && step < 0xf0) send_changed(net, input);
    net.run_for(step >= 0xf0 ? 1000ms * (step - 0xef) : 1ms);
  }
  for (Site* site : sites) {
    for (const cm::ChannelId channel : {site->channel(), site->channel() + 1})
      site->manager().close_channel(channel, net.now());
  }
  tests::require(net.run_until_idle(24h * 30), "all timers end");
  tests::require(net.client.is_empty() && net.server.is_empty(), "nothing is left");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  play({data, size});
  return 0;
}

}  // namespace softrnic::sim
