// libibverbs loads NAME-rdmavNN.so, where NN is the number of its provider ABI. This is built once
// for each number that we know.

#include "provider/entry_points.h"

namespace {

[[gnu::constructor]] void on_load() { softrnic_register_driver(SOFTRNIC_PROVIDER_ABI); }

}  // namespace
