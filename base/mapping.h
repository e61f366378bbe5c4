#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

namespace softrnic {

// Owns a shared mapping of a file. A forked child does not inherit it.
class Mapping {
 public:
  Mapping() = default;
  // On failure the mapping is empty and errno says why.
  Mapping(int fd, size_t offset, size_t size) noexcept : size_(size) {
    void* address =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
    if (address == MAP_FAILED) return;
    ::madvise(address, size, MADV_DONTFORK);
    data_ = address;
  }
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping() {
    if (data_ != nullptr) ::munmap(data_, size_);
  }

  explicit operator bool() const noexcept { return data_ != nullptr; }
  template <typename T>
  T* as() const noexcept {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace softrnic
