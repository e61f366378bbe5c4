#include "tools/interop/peer.h"

#include <fmt/format.h>

#include "dataplane/wire/big_endian.h"
#include "tools/ladder/labels.h"
#include "tools/ladder/markup.h"

namespace softrnic::interop {
namespace {

constexpr Duration kCallTime = 30s;

std::string name_among(std::span<const std::string_view> names, uint64_t value) {
  return value < names.size() ? std::string(names[value]) : fmt::to_string(value);
}

std::string completion_text(uint64_t status) {
  constexpr std::array<std::string_view, 14> kStatuses{
      "SUCCESS",        "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR",   "LOC_PROT_ERR",
      "WR_FLUSH_ERR",   "MW_BIND_ERR", "BAD_RESP_ERR",  "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",
      "REM_ACCESS_ERR", "REM_OP_ERR",  "RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR"};
  return "a completion with status " + name_among(kStatuses, status);
}

std::string event_text(uint64_t type) {
  constexpr std::array<std::string_view, 11> kEvents{
      "ADDR_RESOLVED",   "ADDR_ERROR",       "ROUTE_RESOLVED", "ROUTE_ERROR",
      "CONNECT_REQUEST", "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",
      "REJECTED",        "ESTABLISHED",      "DISCONNECTED"};
  return "the CM event " + name_among(kEvents, type);
}

void check_event(const Message& event, rdma_cm_event_type type, ConstBytes private_data) {
  if (event.number("event") != type) fail_case(event_text(type), event_text(event.number("event")));
  const Data found = event.bytes("private");
  expect_equal("private data", private_data,
               ConstBytes(found).first(std::min(found.size(), private_data.size())));
}

}  // namespace

Peer::Peer(Site& where, Timeline& story) : site(where), timeline(story) {
  const Message answer = call(Message("begin"));
  const auto under = [&](const char* key) {
    return Remote{answer.number("address"), static_cast<uint32_t>(answer.number(key))};
  };
  buffer = under("key");
  read_only = under("read_only");
  write_only = under("write_only");
  foreign = under("foreign");
  stale = under("stale");
}

Message Peer::call(const Message& command, Duration wait) {
  std::optional<Message> answer;
  try {
    site.channel().send(command);
    answer = site.channel().receive(Clock::now() + wait + kCallTime);
  } catch (const Error& error) {
    throw ServerLost(error.what());
  }
  if (!answer) throw ServerLost("it has closed the connection");
  if (answer->word() == "ok") return *answer;

  const std::string text = ladder::printable(answer->text("text"));
  if (answer->number("errno") == EOPNOTSUPP) not_supported(text);
  fail_case(fmt::format("the peer's call, {}, succeeds", command.word()), text);
}

Data Peer::random_bytes(size_t size) {
  Data data(size);
  for (std::byte& byte : data) byte = static_cast<std::byte>(random.next());
  return data;
}

void Peer::require_atomics() const {
  if (!site.subject().has_atomics) not_supported("its device has no atomics");
}

void Peer::post_receive(size_t length, size_t offset) {
  draw_call(fmt::format("posts a receive of {} B", length));
  call(Message("receive").with("offset", offset).with("length", length));
}

void Peer::post(const WorkRequest& request) {
  constexpr std::array<std::string_view, 7> kOpcodes{
      "a WRITE", "a WRITE with immediate", "a SEND",         "a SEND with immediate",
      "a READ",  "a compare and swap",     "a fetch and add"};
  draw_call(fmt::format("posts {} of {} B{}", name_among(kOpcodes, request.opcode), request.length,
                        (request.flags & IBV_SEND_FENCE) != 0 ? ", fenced" : ""));
  call(Message("post")
           .with("opcode", request.opcode)
           .with("offset", request.offset)
           .with("length", request.length)
           .with("flags", request.flags)
           .with("immediate", request.immediate)
           .with("address", kTesterMemory.address)
           .with("key", kTesterMemory.key)
           .with("compare_add", request.compare_add)
           .with("swap", request.swap));
}

std::optional<Message> Peer::poll(Duration wait) {
  Message answer = call(Message("poll").with("wait", wait / 1ms), wait);
  if (!answer.has("status")) return std::nullopt;
  draw_call("gets " + completion_text(answer.number("status")));
  return answer;
}

Message Peer::expect_completion(ibv_wc_status status) {
  const auto completion = poll(site.timeout());
  if (!completion)
    fail_case(completion_text(status), "none within " + ladder::label(site.timeout()));
  if (completion->number("status") != status) {
    fail_case(completion_text(status), completion_text(completion->number("status")));
  }
  return *completion;
}

void Peer::expect_received(ConstBytes data, std::optional<uint32_t> immediate, size_t offset) {
  const Message completion = expect_completion();
  expect_equal("a completion of length", data.size(), completion.number("length"));
  if (immediate && !completion.has("immediate"))
    fail_case("a completion with immediate data", "one without");
  if (immediate) expect_equal("immediate data", *immediate, completion.number("immediate"));
  expect_memory(data, offset);
}

void Peer::expect_no_completion() {
  if (const auto completion = poll(kQuietTime))
    fail_case("no completion", completion_text(completion->number("status")));
}

void Peer::assume_memory(ConstBytes change, size_t offset) {
  std::ranges::copy(change, &memory_.at(offset));
}

void Peer::expect_memory(ConstBytes change, size_t offset) {
  assume_memory(change, offset);
  expect_equal("the peer's memory", memory_, call(Message("memory")).bytes("bytes"));
}

uint64_t Peer::expect_original(uint64_t answer) {
  is_big_endian_ = answer == load<wire::Be64>(memory_.data()).value();
  if (!is_big_endian_) expect_equal("the original value", load<uint64_t>(memory_.data()), answer);
  return answer;
}

void Peer::expect_word(uint64_t value) {
  const Data found = call(Message("memory")).bytes("bytes");
  const wire::Be64 swapped(value);
  const bool is_swapped = is_big_endian_ || load_prefix<wire::Be64>(found) == swapped;
  expect_memory(is_swapped ? bytes_of(swapped) : bytes_of(value));
}

uint16_t Peer::listen(bool for_datagrams) {
  draw_call("listens");
  return call(Message("listen").with("datagrams", for_datagrams)).number("port");
}

uint32_t Peer::resolve(uint16_t port, bool for_datagrams) {
  return call(Message("resolve").with("port", port).with("datagrams", for_datagrams)).number("qp");
}

uint32_t Peer::accept(ConstBytes private_data) {
  draw_call("accepts");
  return call(Message("accept").with("private", private_data)).number("qp");
}

void Peer::connect(ConstBytes private_data) {
  draw_call("connects");
  call(Message("connect").with("private", private_data));
}

void Peer::reject(ConstBytes private_data) {
  draw_call("rejects");
  call(Message("reject").with("private", private_data));
}

void Peer::disconnect() {
  draw_call("disconnects");
  call(Message("disconnect"));
}

std::optional<Message> Peer::next_event(Duration wait) {
  Message answer = call(Message("event").with("wait", wait / 1ms), wait);
  if (!answer.has("event")) return std::nullopt;
  draw_call("gets " + event_text(answer.number("event")));
  return answer;
}

Message Peer::expect_event(rdma_cm_event_type type, ConstBytes private_data) {
  const auto event = next_event(site.timeout());
  if (!event) fail_case(event_text(type), "none within " + ladder::label(site.timeout()));
  check_event(*event, type, private_data);
  return *event;
}

bool Peer::has_event(rdma_cm_event_type type, ConstBytes private_data) {
  const auto event = next_event(site.timeout() / 2);
  if (event) check_event(*event, type, private_data);
  return event.has_value();
}

void Peer::expect_no_event() {
  if (const auto event = next_event(kQuietTime))
    fail_case("no CM event", event_text(event->number("event")));
}

}  // namespace softrnic::interop
