#include "tests/verbs/child.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

namespace softrnic::verbs_test {
namespace {

[[noreturn]] void live(const std::function<void(const Line&)>& body, int fd) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body(Line(fd));
  } catch (const std::exception& error) {
    ADD_FAILURE() << "in the child: " << error.what();
  }
  ::_exit(testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace

void Line::tell(uint64_t word) const {
  must(::send(fd_, &word, sizeof word, MSG_NOSIGNAL) < 0 ? errno : 0, "tell the other process");
}

uint64_t Line::hear() const {
  uint64_t word = 0;
  must(is_readable(fd_, kTimeout) ? 0 : ETIMEDOUT, "hear the other process");
  must(::recv(fd_, &word, sizeof word, MSG_WAITALL) > 0 ? 0 : EPIPE, "hear the other process");
  return word;
}

void Line::tell_range(const ibv_sge& range) const {
  for (const uint64_t word : {range.addr, uint64_t{range.length}, uint64_t{range.lkey}}) tell(word);
}

ibv_sge Line::hear_range() const {
  return {hear(), static_cast<uint32_t>(hear()), static_cast<uint32_t>(hear())};
}

void Line::connect(ibv_qp* qp, const Connection& connection) const {
  tell(qp->qp_num);
  verbs_test::connect(qp, hear(), connection);
  tell();
  hear();
}

Child::Child(const std::function<void(const Line&)>& body) {
  std::array<int, 2> ends{};
  must(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0 ? 0 : errno, "socketpair");
  (void)std::fflush(nullptr);
  pid_ = ::fork();
  must(pid_ < 0 ? errno : 0, "fork");
  ::close(ends[pid_ == 0 ? 0 : 1]);
  if (pid_ == 0) live(body, ends[1]);
  fd_ = ends[0];
}

Child::~Child() {
  if (pid_ != 0) {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }
  ::close(fd_);
}

void Child::join() {
  is_readable(fd_,
              kTimeout);  // The end of the stream comes just before the process can be reaped.
  int status = 0;
  wait_until([&] { return ::waitpid(pid_, &status, WNOHANG) == pid_; }, "wait for the child");
  pid_ = 0;
  EXPECT_EQ(status, 0) << "the child process has failed";
}

}  // namespace softrnic::verbs_test
