#pragma once

#include <infiniband/verbs.h>

#include <stdexcept>
#include <string_view>

namespace softrnic::tests {

// One round of what a program may do beside its traffic: fork, signals, cancel, unmap or
// descriptors. Throws if the device takes it badly.
void make_mischief(std::string_view kind, ibv_pd& pd);

// Of the process, once.
void prepare_mischief(std::string_view kind);

}  // namespace softrnic::tests
