#pragma once

#include <optional>
#include <string>

#include "base/fd.h"

namespace softrnic::control {

inline constexpr std::string_view kDefaultFabric = "default";

// Where the members of a fabric meet: a private folder for each user, network namespace and name.
// It holds the daemon's socket and the sysfs trees, and the daemon keeps it locked.
class FabricDirectory {
 public:
  // What makes its holder the daemon.
  struct Claim {
    Fd lock;
    Fd listener;
  };

  // The empty name is the default one.
  explicit FabricDirectory(std::string_view fabric);

  const std::string& fabric() const { return fabric_; }
  const std::string& path() const { return path_; }

  // Empty if no daemon listens.
  Fd connect() const;
  // Null if another process has the claim. Clears away what a killed daemon has left.
  std::optional<Claim> claim() const;
  void remove() const noexcept;

 private:
  Fd open_directory() const;

  std::string fabric_;
  std::string path_;
};

}  // namespace softrnic::control
