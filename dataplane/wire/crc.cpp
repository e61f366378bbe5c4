#include "dataplane/wire/crc.h"

#include <isa-l/crc.h>

namespace softrnic::wire {
namespace {

// ISA-L 2.30 returns from its AVX-512 code with the upper halves of the vector registers in use.
// On Intel's CPUs, the next SSE instruction then takes longer than the CRC of a packet did.
uint32_t after_vector_code(uint32_t crc) {
#if defined(__x86_64__) && !defined(__AVX__)
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper" : "+r"(crc));
#endif
  return crc;
}

}  // namespace

uint32_t crc32(uint32_t crc, ConstBytes bytes) noexcept {
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  return after_vector_code(crc32_gzip_refl(crc, data, bytes.size()));
}

uint32_t crc32c(ConstBytes bytes) noexcept {
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  return after_vector_code(~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U));
}

}  // namespace softrnic::wire
