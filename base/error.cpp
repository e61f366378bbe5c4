#include "base/error.h"

#include <new>

namespace softrnic {

std::string describe_errno(int code) { return std::generic_category().message(code); }

int errno_from_current_exception() noexcept {
  try {
    throw;
  } catch (const std::system_error& error) {
    return error.code().value();
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (...) {
    return EIO;
  }
}

}  // namespace softrnic
