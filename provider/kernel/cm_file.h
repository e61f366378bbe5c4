#pragma once

#include "control/client.h"
#include "provider/kernel/cm_reader.h"
#include "provider/runtime/descriptors.h"

namespace softrnic::provider {

// An open /dev/infiniband/rdma_cm: it carries librdmacm's commands to the daemon, and does the part
// of them that needs this process's memory and descriptors.
class CmFile final : public File {
 public:
  // Returns the program's descriptor.
  static int open(int flags);

  static bool is_any_open() noexcept;

  CmFile(control::Client& daemon, uint32_t channel) noexcept;
  CmFile(const CmFile&) = delete;
  CmFile& operator=(const CmFile&) = delete;
  ~CmFile() override;

  int write(int fd, ConstBytes data) override;

 private:
  int get_event(int fd, ConstBytes command, size_t response_room);
  int destroy_id(int fd, ConstBytes command, size_t response_room);
  control::Message make_request(const control::CmCommand& request, ConstBytes command) const;
  control::Message exchange(uint32_t code, const control::Message& request);
  bool answer_from_prefetched(uint32_t code, ConstBytes command, size_t response_room);
  int execute(uint32_t code, ConstBytes command, size_t response_room,
              bool yields_to_events = false) noexcept;

  control::Client& daemon_;
  uint32_t channel_;
  std::mutex exchange_mutex_;
  std::vector<control::CmCommand::Prefetched> prefetched_;  // Under that mutex.
  CmReader reader_;
};

}  // namespace softrnic::provider
