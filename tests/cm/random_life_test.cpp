// Programs that do anything at any time, on a network that loses, repeats and delays messages.

#include <gtest/gtest.h>

#include <regex>

#include "tests/cm/site.h"

namespace softrnic::sim {
namespace {

using enum EventType;

// An id's life is a word: a capital for each event, and a small letter for each answer it gave.
char letter_of(EventType type) {
  static const std::map<EventType, char> letters{
      {kConnectRequest, 'Q'}, {kConnectResponse, 'P'}, {kEstablished, 'E'}, {kRejected, 'J'},
      {kUnreachable, 'U'},    {kDisconnected, 'D'},    {kTimewaitExit, 'T'}};
  return letters.contains(type) ? letters.at(type) : '?';
}

struct Life {
  End* end = nullptr;
  std::string word;  // Starts with c for a connection, or l for a lookup.
};

// A request that has failed to be answered gets an x.
const std::regex whole_life("c(J|U|P(J|j|e(J|DT))|Q(j|x|a(J|U|E(J|DT))))|l(E|U|Q(a|j))");

// The beginnings of those words.
const std::regex life_so_far("c(J|U|P(J|j|e(J|DT?)?)?|Q(j|x|a(J|U|E(J|DT?)?)?)?)?|l(E|U|Q[aj]?)?");

class RandomLife : public testing::TestWithParam<int> {
 protected:
  RandomLife() {
    for (const char* host : {"192.0.2.1", "192.0.2.2", "192.0.2.3"}) {
      Site& site = sites.emplace_back(network, host);
      listeners.push_back({&site.listen(kPort, 2), "c"});
      listeners.push_back({&site.listen(kPort, 2, PortSpace::kUdp), "l"});
    }
  }

  void start_call() {
    const bool is_lookup = random.chance(0.2);
    const cm::Address callee = sites[random.below(3)].at(random.chance(0.9) ? kPort : kPort + 1);
    // A QP number that comes again makes a connection stale.
    const cm::Parameters parameters{.qp_number = random.chance(0.2) ? 0x1000U : 0};
    End& end = sites[random.below(3)].call(callee, parameters,
                                           is_lookup ? PortSpace::kUdp : PortSpace::kTcp);
    lives.push_back({&end, is_lookup ? "l" : "c"});
  }

  void find_requests() {
    for (const Life& listener : listeners) {
      for (End* end : listener.end->requests()) {
        if (known.insert(end).second) lives.push_back({end, listener.word});
      }
    }
  }

  static void read(Life& life) {
    for (const EventType type : life.end->news()) life.word += letter_of(type);
  }

  // Gives the answer that is due, or else disconnects.
  static void go_on(Life& life, bool agrees) {
    read(life);
    const End& end = *life.end;
    if (life.word.back() != 'Q' && life.word.back() != 'P') return end.disconnect();
    const bool is_passive = life.word.back() == 'Q';
    const int error = error_of([&] {
      if (!agrees) return end.reject();
      if (is_passive) return end.accept();
      end.establish();
    });
    const char consent = is_passive ? 'a' : 'e';
    life.word += error != 0 ? 'x' : agrees ? consent : 'j';
  }

  void act() {
    if (lives.empty() || random.chance(0.15)) return start_call();
    if (random.chance(0.2)) return find_requests();
    const auto recent = std::min<uint32_t>(lives.size(), 8);
    Life& life = lives[lives.size() - 1 - random.below(recent)];
    if (!life.end->exists()) return;
    if (random.chance(0.9)) return go_on(life, random.chance(0.85));
    read(life);
    life.end->destroy();
  }

  void wind_down() {
    for (int round = 0; round < 30; ++round) {
      find_requests();
      for (Life& life : lives) {
        if (life.end->exists()) go_on(life, true);
      }
      network.run_for(10s);
    }
  }

  Network network{{.seed = static_cast<uint64_t>(GetParam()),
                   .loss = GetParam() % 4 * 0.15,
                   .duplication = 0.2,
                   .reordering = 0.3,
                   .detour = 1500ms}};
  Random& random = network.random();
  std::deque<Site> sites;
  std::vector<Life> listeners;
  std::vector<Life> lives;
  std::set<End*> known;
};

TEST_P(RandomLife, EveryIdGetsALegalSequenceOfEventsAndNothingIsLeft) {
  for (int step = 0; step < 2000; ++step) {
    act();
    network.run_for(random.chance(0.002) ? 80s : random.below(200) * 1ms);
  }
  wind_down();
  ASSERT_TRUE(network.run_until_idle(5min));

  std::set<std::string> words;
  for (Life& life : lives) {
    read(life);
    words.insert(life.word);
    EXPECT_TRUE(std::regex_match(life.word, life.end->exists() ? whole_life : life_so_far))
        << life.word;
  }
  for (const char* usual : {"cPeDT", "cQaEDT", "cJ", "lE"})
    EXPECT_EQ(words.count(usual), 1) << usual;

  for (Site& site : sites) site.manager().close_channel(site.channel(), network.now());
  ASSERT_TRUE(network.run_until_idle(5min));
  for (const Site& site : sites) EXPECT_TRUE(site.is_empty());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomLife, testing::Range(0, 24));

}  // namespace
}  // namespace softrnic::sim
