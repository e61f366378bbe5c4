#pragma once

#include <filesystem>
#include <string>

namespace softrnic::control {

// Where the parts of the product are. A build tree has the same shape as an installed one.
class Installation {
 public:
  static Installation of_command() {
    return Installation(std::filesystem::canonical("/proc/self/exe").parent_path().parent_path());
  }
  static Installation of_library(const std::filesystem::path& library) {
    return Installation(
        std::filesystem::canonical(library).parent_path().parent_path().parent_path());
  }

  std::string command() const { return prefix_ / "bin/softrnic"; }
  std::string pump() const { return prefix_ / "lib/softrnic/softrnic-pump"; }
  std::string pump_library() const { return prefix_ / "lib/softrnic/libsoftrnic-pump.so"; }
  std::string capture_writer() const { return prefix_ / "lib/softrnic/softrnic-capture"; }
  std::string tester_library() const { return prefix_ / "lib/softrnic/libsoftrnic-tester.so"; }
  std::string server_library() const { return prefix_ / "lib/softrnic/libsoftrnic-server.so"; }
  std::string shim() const { return prefix_ / "lib/softrnic/libsoftrnic-preload.so"; }
  // libibverbs adds -rdmavNN.so.
  std::string driver() const { return prefix_ / "lib/softrnic/libsoftrnic"; }

 private:
  explicit Installation(std::filesystem::path prefix) : prefix_(std::move(prefix)) {}

  std::filesystem::path prefix_;
};

}  // namespace softrnic::control
