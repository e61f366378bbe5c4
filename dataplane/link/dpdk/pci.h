#pragma once

#include <string>

namespace softrnic::link::dpdk {

// Such as 0000:03:00.0 or 03:00.0, with or without arguments for the driver.
bool is_pci(const std::string& devargs);

// Throws, with the remedy, if the NIC is missing or this process cannot have hugepages.
void check_pci_setup(const std::string& devargs);

// The likely remedy after DPDK has failed to take the NIC.
std::string advise_on_pci(const std::string& devargs);

}  // namespace softrnic::link::dpdk
