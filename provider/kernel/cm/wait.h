#pragma once

namespace softrnic::provider::kernel_cm {

// Waits for either descriptor the way a read() of one would: unlike poll(), it goes on waiting
// after a handler that has SA_RESTART. A cancellation point. Returns 0 or an errno value, and may
// return 0 with neither readable.
int wait_for_either(int one, int other);

}  // namespace softrnic::provider::kernel_cm
