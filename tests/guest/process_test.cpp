// A program cannot tell that its NIC lives in its own process. Each case runs in a child.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "tests/verbs/child.h"

namespace softrnic::verbs_test {
namespace {

void poll_for_ever(const Line& parent, ibv_cq* cq) {
  parent.tell();
  while (is_empty(cq)) {
  }
}

void expect_a_write_to_work(Device& device) {
  const Buffer from = device.random_buffer(100'000);
  const Buffer to = device.buffer(from.size);
  EXPECT_EQ(write(device.pair().client, from, to), IBV_WC_SUCCESS);
  EXPECT_EQ(to.text(), from.text());
}

void expect_a_bad_access_to_fail(Device& device) {
  const Buffer protected_page = device.buffer(kPage);
  ::mprotect(protected_page.data, kPage, PROT_NONE);
  // The poster reads its buffer itself, and the device's thread writes the target.
  EXPECT_EQ(write(device.pair().client, protected_page, device.buffer(kPage)), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(write(device.pair().client, device.buffer(kPage), protected_page),
            IBV_WC_REM_ACCESS_ERR);
}

void close_unseen_from(int first) {
  void* libc = ::dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  reinterpret_cast<void (*)(int)>(::dlsym(libc, "closefrom"))(first);
}

size_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST(Exit, FromASignalHandlerEndsAProgramThatPolls) {
  for (int round = 0; round < 40; ++round) {
    Child child([](const Line& parent) {
      // The handler tidies up first, as many programs do.
      static Device* device;
      static ibv_qp* qp;
      device = new Device;
      qp = device->qp();
      (void)std::signal(SIGINT, [](int) {
        ibv_destroy_qp(qp);
        ibv_close_device(device->context);
        std::exit(0);
      });
      poll_for_ever(parent, qp->send_cq);
    });
    child.hear();
    std::this_thread::sleep_for(round * 100us);
    ::kill(child.pid(), SIGINT);
    child.join();
  }
}

TEST(Exit, FromASignalHandlerThatHasInterruptedMalloc) {
  for (int round = 0; round < 20; ++round) {
    Child child([](const Line& parent) {
      (void)std::atexit([] { ::_exit(0); });  // After ours, and before GoogleTest's call free().
      expect_a_write_to_work(*new Device);
      (void)std::signal(SIGINT, [](int) { std::exit(0); });
      parent.tell();
      for (;;) std::free(std::malloc(5000));
    });
    child.hear();
    std::this_thread::sleep_for(1ms);
    ::kill(child.pid(), SIGINT);
    child.join();
  }
}

TEST(Exit, ComesWithTheLastThreadOfTheProgram) {
  std::array<int, 2> pipe{};
  ASSERT_EQ(::pipe(pipe.data()), 0);
  static int report = pipe[1];
  // The forking thread is the child's first, and returning from it is pthread_exit().
  pid_t child = 0;
  std::thread([&] {
    child = ::fork();
    if (child != 0) return;
    new Device;
    (void)std::atexit([] { (void)!::write(report, "e", 1); });
    std::thread([] {
      ::pthread_setname_np(::pthread_self(), "telemetry");  // As one of DPDK's is called.
      std::this_thread::sleep_for(100ms);
      (void)!::write(report, "t", 1);
    }).detach();
  }).join();
  int status = -1;
  wait_until([&] { return ::waitpid(child, &status, WNOHANG) == child; }, "wait for the child");
  EXPECT_EQ(status, 0);
  std::string order(2, ' ');
  EXPECT_EQ(::read(pipe[0], order.data(), order.size()), 2);
  EXPECT_EQ(order, "te");
}

TEST(Descriptors, AProgramMayCloseThemAllAndReuseTheirNumbers) {
  const std::array<void (*)(int), 4> ways{
      [](int first) {
        for (int fd = first; fd < 5000; ++fd) ::close(fd);
      },
      [](int first) { ::closefrom(first); },
      [](int first) { ::syscall(SYS_close_range, first, ~0U, 0); }, close_unseen_from};
  for (const auto close_from : ways) {
    Child([&](const Line&) {
      const int first = ::dup(0);
      ibv_free_device_list(ibv_get_device_list(nullptr));
      close_from(first);
      std::vector<std::array<int, 2>> sockets(400);
      for (auto& ends : sockets) ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
      Device device;
      expect_a_write_to_work(device);
      for (const auto [one, other] : sockets) EXPECT_FALSE(is_readable(one) || is_readable(other));
    }).join();
  }
}

TEST(Descriptors, AnOpenDeviceOutlivesThemAndWritesNothingToTheirNumbers) {
  Child([](const Line&) {
    const int first = ::dup(0);
    Device& device = *new Device;
    ibv_cq* cq = device.cq(16, device.channel());
    const Pair pair = device.pair({.cq = cq});
    must(ibv_req_notify_cq(cq, 0), "arm the CQ");
    ::closefrom(first);
    std::vector<std::array<int, 2>> sockets(400);
    for (auto& ends : sockets) ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    EXPECT_EQ(write(pair.client, device.buffer(8), device.buffer(8)), IBV_WC_SUCCESS);
    EXPECT_EQ(write(pair.client, device.buffer(8), {0, 8, 1}), IBV_WC_REM_ACCESS_ERR);
    for (const auto [one, other] : sockets) EXPECT_FALSE(is_readable(one) || is_readable(other));
  }).join();
}

TEST(Descriptors, ADeviceThatHasLostItsOwnDoesNotCloseThoseOfTheNext) {
  Child([](const Line&) {
    const int first = ::dup(0);
    ibv_context* earlier = (new Device)->context;
    close_unseen_from(first);
    for (int i = 0; i < 16; ++i) ASSERT_GE(::dup(0), 0);  // libibverbs closes two numbers itself.
    Device device;
    ibv_close_device(earlier);
    expect_a_write_to_work(device);
  }).join();
}

TEST(Descriptors, ACompletionChannelCostsOne) {
  Child([](const Line&) {
    Device device;
    const size_t before = open_descriptors();
    for (int i = 0; i < 10; ++i) device.channel();
    EXPECT_EQ(open_descriptors(), before + 10);
  }).join();
}

TEST(Faults, AreErrorsInAThreadThatBlocksAllSignals) {
  Child([](const Line&) {
    Device device;
    expect_a_write_to_work(device);
    sigset_t signals;
    ::sigfillset(&signals);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    sigjmp_buf with_signals_blocked;
    const bool has_jumped = sigsetjmp(with_signals_blocked, 1) != 0;  // NOLINT(cert-err52-cpp)
    expect_a_bad_access_to_fail(device);
    ::pthread_sigmask(SIG_BLOCK, nullptr, &signals);
    EXPECT_EQ(::sigismember(&signals, SIGSEGV), 1);
    if (!has_jumped) siglongjmp(with_signals_blocked, 1);  // NOLINT(cert-err52-cpp)
  }).join();
}

TEST(Faults, OfTheDeviceNeverReachTheProgramsHandlerButItsOwnDo) {
  Child([](const Line&) {
    static int faults = 0;
    Device device;
    expect_a_write_to_work(device);
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* fault, void*) {
      ++faults;
      ::mprotect(fault->si_addr, kPage, PROT_WRITE);
    };
    struct sigaction seen{};
    ::sigaction(SIGSEGV, &action, &seen);
    EXPECT_EQ(seen.sa_handler, SIG_DFL);
    expect_a_bad_access_to_fail(device);
    EXPECT_EQ(faults, 0);

    // Python's subprocess resets the handlers in such a child.
    if (::vfork() == 0) {  // NOLINT(*vfork,bugprone-unsafe-functions,cert-msc*)
      (void)std::signal(SIGSEGV, SIG_DFL);
      ::_exit(0);
    }
    volatile char* page = device.map(kPage);
    ::mprotect(const_cast<char*>(page), kPage, PROT_NONE);
    *page = 1;
    EXPECT_EQ(faults, 1);
    ::sigaction(SIGSEGV, nullptr, &seen);  // As `java -Xcheck:jni` checks.
    EXPECT_EQ(seen.sa_sigaction, action.sa_sigaction);
    EXPECT_EQ(seen.sa_flags & (SA_SIGINFO | SA_NODEFER | SA_ONSTACK), SA_SIGINFO);
  }).join();
}

TEST(ForkSafety, AChildWithoutAnyHeapCanCloseItsDescriptorsAndExec) {
  Child([](const Line&) {
    ASSERT_EQ(ibv_fork_init(), 0);
    char* bottom = static_cast<char*>(::sbrk(0));
    Device device;
    device.channel();
    expect_a_write_to_work(device);
    // Registered buffers all over the heap would have this effect.
    for (char* page = static_cast<char*>(::sbrk(0)) - kPage;
         ::madvise(page, kPage, MADV_DONTFORK) == 0 && page > bottom - (1 << 20);) {
      page -= kPage;
    }
    const pid_t child = ::fork();
    if (child == 0) {
      for (int fd = 3; fd < 100; ++fd) ::close(fd);
      std::array<char*, 2> empty{const_cast<char*>("true")};
      ::execve("/bin/true", empty.data(), &empty[1]);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }).join();
}

TEST(Affinity, OurThreadsKeepToTheCpusThatTheProcessStartedWith) {
  Child([](const Line&) {
    cpu_set_t allowed;
    ::sched_getaffinity(0, sizeof allowed, &allowed);
    Device device;
    expect_a_write_to_work(device);
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      cpu_set_t cpus;
      ::sched_getaffinity(std::stoi(task.path().filename()), sizeof cpus, &cpus);
      CPU_OR(&cpus, &cpus, &allowed);
      EXPECT_TRUE(CPU_EQUAL(&cpus, &allowed)) << task.path();
    }
  }).join();
}

}  // namespace
}  // namespace softrnic::verbs_test
