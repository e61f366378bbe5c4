#include "control/fabric_directory.h"

#include <grp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace softrnic::control {
namespace {

// Every user is root in a user namespace of their own, so the name takes the id from outside it.
uint64_t outer_user_id() {
  const uint64_t user = ::geteuid();
  std::ifstream map("/proc/self/uid_map");
  for (uint64_t inner = 0, outer = 0, count = 0; map >> inner >> outer >> count;) {
    if (user >= inner && user - inner < count) return outer + (user - inner);
  }
  return user;
}

uint64_t network_namespace_id() {
  struct stat status{};
  return ::stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

std::string checked_name(std::string_view fabric) {
  constexpr size_t kLongest = 48;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  if (fabric.size() > kLongest || !std::ranges::all_of(fabric, is_plain)) {
    fail(EINVAL, "'{}' cannot name a fabric: use up to {} letters, digits, '_', '-' and '.'",
         fabric, kLongest);
  }
  return std::string(fabric.empty() ? kDefaultFabric : fabric);
}

// Not TMPDIR or XDG_RUNTIME_DIR: two shells of one user must agree.
std::string parent_directory(const char* usual) {
  const char* chosen = std::getenv("SOFTRNIC_RUNTIME_DIR");
  return chosen != nullptr && *chosen != '\0' ? std::filesystem::absolute(chosen).string() : usual;
}

std::string shared_path(const std::string& fabric) {
  return fmt::format("{}/softrnic-shared-{}-{}", parent_directory("/run"), network_namespace_id(),
                     fabric);
}

// Whether only root, this user or the owner of the folder above can have made it.
bool is_trustworthy(const std::string& path, const struct stat& status) {
  struct stat parent{};
  ::stat(std::filesystem::path(path).parent_path().c_str(), &parent);
  return S_ISDIR(status.st_mode) && (status.st_mode & (S_IWGRP | S_IRWXO)) == 0 &&
         (status.st_uid == 0 || status.st_uid == ::geteuid() || status.st_uid == parent.st_uid);
}

// The group of a shared fabric whose daemon is running.
std::optional<gid_t> find_shared(const std::string& fabric) {
  const std::string path = shared_path(fabric);
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || !is_trustworthy(path, status)) return std::nullopt;
  const Fd directory(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory && errno == EACCES) {
    const group* owners = ::getgrgid(status.st_gid);
    fail(EACCES, "fabric '{}' is for the group {}: join that group, or use another --fabric",
         fabric, owners != nullptr ? owners->gr_name : std::to_string(status.st_gid));
  }
  if (!directory || ::flock(directory.get(), LOCK_SH | LOCK_NB) == 0) return std::nullopt;
  return status.st_gid;
}

gid_t group_id(const std::string& name) {
  if (const group* found = ::getgrnam(name.c_str())) return found->gr_gid;
  fail(EINVAL, "there is no group {}: `getent group` lists them", name);
}

// Through the descriptor, so that the folder is the one that was checked, however long its path.
sockaddr_un socket_address(const Fd& directory) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(&address.sun_path[0], "/proc/thread-self/fd/{}/socket", directory.get());
  return address;
}

// With no links, a daemon has removed the folder on its way out.
bool take_lock(const Fd& directory) {
  struct stat status{};
  return directory && ::flock(directory.get(), LOCK_EX | LOCK_NB) == 0 &&
         ::fstat(directory.get(), &status) == 0 && status.st_nlink != 0;
}

// The folder's mode is the gate: whoever can enter it may connect.
void admit_group(const Fd& directory, gid_t group) {
  check(::fchown(directory.get(), -1, group), "give the fabric to the group");
  check(::fchmodat(directory.get(), "socket", DEFFILEMODE, 0), "open the socket to the group");
  check(::fchmod(directory.get(), S_IRWXU | S_IRGRP | S_IXGRP), "open the fabric to the group");
}

}  // namespace

FabricDirectory::FabricDirectory(std::string_view fabric)
    : fabric_(checked_name(fabric)), group_(find_shared(fabric_)) {
  path_ = group_ ? shared_path(fabric_)
                 : fmt::format("{}/softrnic-{}-{}-{}", parent_directory("/tmp"), outer_user_id(),
                               network_namespace_id(), fabric_);
}

FabricDirectory::FabricDirectory(std::string_view fabric, const std::string& group)
    : fabric_(checked_name(fabric)), path_(shared_path(fabric_)), group_(group_id(group)) {
  if (fabric_ == kDefaultFabric) fail(EINVAL, "a fabric for a group needs a name: give --fabric");
}

Fd FabricDirectory::open_directory() const {
  Fd directory(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!directory && errno == ENOENT) return directory;
  if (!directory && (errno == EMFILE || errno == ENFILE)) check(-1, "open " + path_);
  struct stat status{};
  ::fstat(directory.get(), &status);
  const bool is_private =
      status.st_uid == ::geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  if (!directory || !(group_ ? is_trustworthy(path_, status) : is_private)) {
    fail(EACCES, "{} is not a private folder of this user: remove it, or set SOFTRNIC_RUNTIME_DIR",
         path_);
  }
  return directory;
}

Fd FabricDirectory::connect() const {
  const Fd directory = open_directory();
  if (!directory) return {};
  Fd socket(check(sys::socket(AF_UNIX, SOCK_SEQPACKET), "create a socket"));
  const sockaddr_un address = socket_address(directory);
  if (sys::connect(socket.get(), &address, sizeof address) != 0) socket.reset();
  return socket;
}

std::optional<FabricDirectory::Claim> FabricDirectory::claim() const {
  if (::mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    const int code = errno;
    fail(code, "cannot create {}: {}: set SOFTRNIC_RUNTIME_DIR to a folder that you can write",
         path_, describe_errno(code));
  }
  Claim claim{open_directory()};
  if (!take_lock(claim.lock)) return std::nullopt;
  for (const auto& left : std::filesystem::directory_iterator(path_))
    std::filesystem::remove_all(left);

  claim.listener =
      Fd(check(sys::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK), "create a socket"));
  const sockaddr_un address = socket_address(claim.lock);
  check(::syscall(SYS_bind, claim.listener.get(), &address, sizeof address), "listen in " + path_);
  check(::syscall(SYS_listen, claim.listener.get(), SOMAXCONN), "listen in " + path_);
  if (group_) admit_group(claim.lock, *group_);
  return claim;
}

void FabricDirectory::sweep() const {
  const Fd lock = open_directory();
  if (take_lock(lock)) remove();
}

void FabricDirectory::remove() const noexcept {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace softrnic::control
