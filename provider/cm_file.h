#pragma once

#include "control/client.h"
#include "provider/descriptors.h"

namespace softrnic::provider {

// An open /dev/infiniband/rdma_cm: it carries librdmacm's commands to the daemon, and does the part
// of them that needs this process's memory and descriptors.
class CmFile final : public File {
 public:
  // Returns the program's descriptor.
  static int open(int flags);

  CmFile(control::Client& daemon, uint32_t channel) noexcept : daemon_(daemon), channel_(channel) {}
  CmFile(const CmFile&) = delete;
  CmFile& operator=(const CmFile&) = delete;
  ~CmFile() override;

  int write(int fd, ConstBytes data) override;

 private:
  int get_event(int fd, ConstBytes command, size_t response_room);
  void let_reader_settle(int fd) const noexcept;
  int execute(uint32_t code, ConstBytes command, size_t response_room) noexcept;

  control::Client& daemon_;
  uint32_t channel_;

  std::atomic<pid_t> reader_ = 0;  // The thread that last asked for an event.
  std::atomic<unsigned> fetches_ = 0;
  std::atomic<Instant> last_fetch_{};
};

}  // namespace softrnic::provider
