#pragma once

#include <sys/types.h>

#include "tests/verbs/bench.h"

namespace softrnic::verbs_test {

// One end of the socket between two processes of a test.
class Line {
 public:
  explicit Line(int fd = -1) : fd_(fd) {}

  void tell(uint64_t word = 0) const;
  uint64_t hear() const;
  void tell_range(const ibv_sge& range) const;
  ibv_sge hear_range() const;
  // Returns when both ends are in RTS.
  void connect(ibv_qp* qp, const Connection& connection = {}) const;

 protected:
  int fd_;
};

// Runs `body` in a forked process, which ends with _exit(). Its failures are the test's. A test
// that is not about fork starts its children before it opens a device, while it has only one
// thread.
class Child : public Line {
 public:
  explicit Child(const std::function<void(const Line&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void join();
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

}  // namespace softrnic::verbs_test
