#include "dataplane/link/dpdk/pci.h"

#include <rte_pci.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "base/error.h"

namespace softrnic::link::dpdk {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kHugepageKilobytes = 32 * 1024;  // The packet buffers and the queues.

std::optional<fs::path> folder_of(const std::string& devargs) {
  rte_pci_addr address{};
  if (rte_pci_addr_parse(devargs.substr(0, devargs.find(',')).c_str(), &address) != 0)
    return std::nullopt;
  return fmt::format("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.{:x}", address.domain, address.bus,
                     address.devid, address.function);
}

uint64_t free_hugepage_kilobytes() {
  uint64_t total = 0;
  std::error_code absent;
  for (const fs::path& size : fs::directory_iterator("/sys/kernel/mm/hugepages", absent)) {
    const std::string name = size.filename();  // Such as hugepages-2048kB.
    uint64_t pages = 0;
    std::ifstream(size / "free_hugepages") >> pages;
    total += pages * std::strtoull(&name[name.find('-') + 1], nullptr, 10);
  }
  return total;
}

}  // namespace

bool is_pci(const std::string& devargs) { return folder_of(devargs).has_value(); }

void check_pci_setup(const std::string& devargs) {
  const fs::path folder = folder_of(devargs).value_or(devargs);
  if (!fs::exists(folder)) {
    fail(ENODEV, "there is no PCI device {}: `lspci -D` lists them", folder.filename().string());
  }
  if (free_hugepage_kilobytes() < kHugepageKilobytes) {
    fail(ENOMEM, "a PCI port needs {} MiB of free hugepages: run `sysctl vm.nr_hugepages=128`",
         kHugepageKilobytes / 1024);
  }
}

std::string advise_on_pci(const std::string& devargs) {
  const fs::path folder = folder_of(devargs).value_or(devargs);
  std::error_code unbound;
  const std::string driver = fs::read_symlink(folder / "driver", unbound).filename();
  if (driver == "vfio-pci" || driver == "uio_pci_generic" || driver.starts_with("mlx")) {
    return "run as root, end other DPDK programs on the NIC, and install DPDK's driver for it";
  }
  return fmt::format("the NIC is bound to {}: run `dpdk-devbind.py --bind vfio-pci {}`",
                     driver.empty() ? "no driver" : driver, folder.filename().string());
}

}  // namespace softrnic::link::dpdk
