#pragma once

#include <pcap/pcap.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace softrnic::tests {

using Data = std::vector<std::byte>;

inline std::vector<Data> read_frames(const std::filesystem::path& file) {
  std::array<char, PCAP_ERRBUF_SIZE> error{};
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture(
      ::pcap_open_offline(file.c_str(), error.data()), ::pcap_close);
  if (!capture) fail(EIO, "cannot read a capture: {}", error.data());
  std::vector<Data> frames;
  pcap_pkthdr header{};
  while (const u_char* bytes = ::pcap_next(capture.get(), &header)) {
    const ConstBytes frame = std::as_bytes(std::span(bytes, header.caplen));
    frames.emplace_back(frame.begin(), frame.end());
  }
  return frames;
}

inline std::vector<std::filesystem::path> find_captures(const std::filesystem::path& folder,
                                                        std::string_view prefix) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with(prefix)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace softrnic::tests
