#pragma once

#include <rdma/rdma_user_cm.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace softrnic::provider::kernel_cm {

// From rdma-core 60 on, and so not in every <rdma/rdma_user_cm.h>.
inline constexpr uint32_t kResolveIbService = 23;
inline constexpr uint32_t kWriteCmEvent = 24;

// An address in a command: IPv4, IPv6 or AF_IB.
class Address {
 public:
  explicit Address(ConstBytes bytes) : storage_(load_prefix<__kernel_sockaddr_storage>(bytes)) {}

  uint16_t family() const { return load_prefix<uint16_t>(bytes()); }
  ConstBytes bytes() const { return bytes_of(storage_); }
  bool is_wildcard() const;  // True of an absent address too.
  bool has_port() const;
  Address without_port() const;

 private:
  size_t port_offset() const;

  __kernel_sockaddr_storage storage_;
};

// What one write() to /dev/infiniband/rdma_cm holds, as a copy that can be changed.
class Command {
 public:
  // The caller has checked that the header's length is there.
  explicit Command(ConstBytes data) : bytes_(data.begin(), data.end()) {}
  template <Plain Body>
  static Command of(uint32_t code, const Body& body, uint16_t response_size = 0) {
    struct Whole {
      rdma_ucm_cmd_hdr header;
      Body body;
    };
    return Command(bytes_of(Whole{{code, sizeof body, response_size}, body}));
  }

  uint32_t code() const { return header().cmd; }
  ConstBytes bytes() const { return bytes_; }
  ConstBytes body() const { return bytes().subspan(sizeof(rdma_ucm_cmd_hdr), header().in); }
  template <Plain Body>
  Body as() const {
    return load_prefix<Body>(body());
  }
  // Of a command that has succeeded, and so has filled it. Each response starts the same way for
  // every version of the ABI.
  template <Plain Response>
  Response& response() const {
    return *static_cast<Response*>(response_address());
  }

  // The handle of its id, or of the join that it leaves. Null if the command has none.
  std::optional<uint32_t> handle() const;
  Command with_handle(uint32_t handle) const;
  // For MIGRATE_ID.
  Command with_old_channel(int fd) const;

  // For the commands that bind or resolve.
  Address source() const;
  Command with_source(const Address& source) const;
  bool names_gids() const;

 private:
  struct Field {
    size_t offset;
    size_t size;
  };

  rdma_ucm_cmd_hdr header() const { return load<rdma_ucm_cmd_hdr>(bytes_.data()); }
  void* response_address() const;
  std::optional<size_t> handle_offset() const;
  Field source_field() const;
  // These two keep to as much of the field as the command has.
  ConstBytes read(Field field) const;
  Command with(Field field, ConstBytes value) const;

  std::vector<std::byte> bytes_;
};

// Returns 0 or an errno value.
int write_to_kernel(int fd, ConstBytes command) noexcept;

inline uint64_t address_of(const auto& response) { return reinterpret_cast<uintptr_t>(&response); }

}  // namespace softrnic::provider::kernel_cm
