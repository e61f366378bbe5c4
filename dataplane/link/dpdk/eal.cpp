#include "dataplane/link/dpdk/eal.h"

#include <rte_eal.h>
#include <rte_log.h>
#include <sched.h>

#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/scheduling.h"
#include "dataplane/link/dpdk/pci.h"

namespace softrnic::link::dpdk {
namespace {

std::mutex complaint_mutex;
std::string complaint;

ssize_t on_log(void* /*cookie*/, const char* text, size_t size) {
  std::string_view line(text, size);
  line = line.substr(0, line.find('\n'));
  log::info("DPDK: {}", line);
  const std::lock_guard lock(complaint_mutex);
  if (complaint.empty() && rte_log_cur_msg_loglevel() <= static_cast<int>(RTE_LOG_ERR))
    complaint = line;
  return static_cast<ssize_t>(size);
}

}  // namespace

Eal::Eal(const std::string& devargs, const std::string& scratch) {
  ::setenv("RUNTIME_DIRECTORY", scratch.c_str(), 1);
  rte_openlog_stream(::fopencookie(nullptr, "w", {.write = on_log}));

  std::vector<std::string> words{"softrnic-pump", "--no-telemetry",
                                 fmt::format("--lcores=0@{}", ::sched_getcpu())};
  if (is_pci(devargs)) {
    check_pci_setup(devargs);
    words.insert(words.end(), {"--in-memory", "--allow", devargs});
  } else {
    words.insert(words.end(),
                 {"--no-huge", "-m", "64", "--no-shconf", "--no-pci", "--vdev", devargs});
  }
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) {
    fail(EIO, "DPDK cannot start with '{}' ({}): {}", devargs, first_complaint(), advice(devargs));
  }
  unpin_thread();
}

Eal::~Eal() { rte_eal_cleanup(); }

std::string Eal::advice(const std::string& devargs) {
  return is_pci(devargs) ? advise_on_pci(devargs) : "check devargs against the driver's guide";
}

std::string Eal::first_complaint() {
  const std::lock_guard lock(complaint_mutex);
  return complaint.empty() ? "it gives no reason" : complaint;
}

}  // namespace softrnic::link::dpdk
