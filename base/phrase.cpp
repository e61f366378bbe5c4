#include "base/phrase.h"

namespace softrnic {

void Phrase::write(fmt::string_view format, fmt::format_args args) noexcept try {
  size_ = fmt::vformat_to_n(text_.data(), text_.size(), format, args).out - text_.data();
} catch (const std::exception&) {
  size_ = 0;
}

}  // namespace softrnic
