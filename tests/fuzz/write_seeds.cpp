// Turns the captures into first inputs for the fuzzers: write_seeds CAPTURES CORPUS

#include <fstream>

#include "dataplane/wire/frame.h"
#include "tests/iwarp/tcp_capture.h"

namespace softrnic::tests {
namespace {

void write_file(const std::filesystem::path& file, ConstBytes bytes) {
  std::filesystem::create_directories(file.parent_path());
  std::ofstream out(file, std::ios::binary);
  out.exceptions(std::ios::failbit | std::ios::badbit);
  out.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

void write_seeds(const std::filesystem::path& capture, const std::filesystem::path& corpus) {
  Data steps;  // As engine_fuzzer.cpp reads them.
  size_t count = 0;
  for (const Data& frame : read_frames(capture)) {
    const std::string name = fmt::format("{}-{}", capture.stem().c_str(), ++count);
    const ConstBytes packet = wire::parse_frame(frame)->packet;
    write_file(corpus / "frame" / name, frame);
    write_file(corpus / "packet" / name, packet);
    if (wire::peek_destination(packet) == wire::kManagementQp) continue;
    const wire::Be16 size(packet.size());
    steps.emplace_back();
    for (const ConstBytes part : {bytes_of(size), packet}) {
      steps.insert(steps.end(), part.begin(), part.end());
    }
  }
  write_file(corpus / "engine" / capture.stem(), steps);
}

// Each direction whole, with its request or reply.
void write_stream_seeds(const std::filesystem::path& capture, const std::filesystem::path& corpus) {
  const Conversation conversation = read_conversation(capture);
  const std::string name = capture.stem();
  write_file(corpus / "iwarp" / (name + "-client"), conversation.from_client);
  write_file(corpus / "iwarp" / (name + "-server"), conversation.from_server);
}

}  // namespace
}  // namespace softrnic::tests

int main(int count, char** arguments) try {
  if (count != 3) softrnic::fail(EINVAL, "usage: write_seeds CAPTURES CORPUS");
  for (const auto& capture : softrnic::tests::find_captures(arguments[1], "roce-")) {
    softrnic::tests::write_seeds(capture, arguments[2]);
  }
  for (const auto& capture : softrnic::tests::find_captures(arguments[1], "iwarp-")) {
    softrnic::tests::write_stream_seeds(capture, arguments[2]);
  }
  return 0;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
