#pragma once

#include <optional>
#include <string>

#include "base/fd.h"

namespace softrnic::control {

inline constexpr std::string_view kDefaultFabric = "default";

// Where the members of a fabric meet: a private folder for each user, network namespace and name.
// It holds the daemon's socket and the sysfs trees, and the daemon keeps it locked. A fabric that
// is shared with a Unix group has one folder for all, in a place where no stranger can plant it.
class FabricDirectory {
 public:
  // What makes its holder the daemon.
  struct Claim {
    Fd lock;
    Fd listener;
  };

  // The shared fabric of that name if it is running, else this user's. The empty name is the
  // default one.
  explicit FabricDirectory(std::string_view fabric);
  // For the daemon of a shared fabric.
  FabricDirectory(std::string_view fabric, const std::string& group);

  const std::string& fabric() const { return fabric_; }
  const std::string& path() const { return path_; }
  bool is_shared() const { return group_.has_value(); }

  // Empty if no daemon listens.
  Fd connect() const;
  // Null if another process has the claim. Clears away what a killed daemon has left.
  std::optional<Claim> claim() const;
  void remove() const noexcept;
  // Removes what a daemon that was killed has left, unless another has taken its place.
  void sweep() const;

 private:
  Fd open_directory() const;

  std::string fabric_;
  std::string path_;
  std::optional<gid_t> group_;
};

}  // namespace softrnic::control
