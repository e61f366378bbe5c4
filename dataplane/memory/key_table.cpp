#include "dataplane/memory/key_table.h"

#include <algorithm>

#include "dataplane/limits.h"
#include "dataplane/memory/user_memory.h"

namespace softrnic::memory {
namespace {

constexpr uint32_t kTagMask = 0xff;
constexpr uint32_t kIndexMask = 0xff'ffff;

constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

std::string_view name_of_access(unsigned access) {
  if (access == IBV_ACCESS_REMOTE_READ) return "REMOTE_READ";
  if (access == IBV_ACCESS_REMOTE_WRITE) return "REMOTE_WRITE";
  return access == IBV_ACCESS_REMOTE_ATOMIC ? "REMOTE_ATOMIC" : "LOCAL_WRITE";
}

bool covers(const Region& region, uint64_t address, uint64_t length) {
  return address >= region.iova && length <= region.length &&
         address - region.iova <= region.length - length;
}

// Calls copy(address, piece) for each part of `buffer` that lies in one SGE.
template <typename Span, typename Copy>
KeyError for_each_piece(KeyTable& keys, Accessor accessor, unsigned access,
                        std::span<const ibv_sge> sges, uint64_t offset, Span buffer, Copy copy) {
  for (const ibv_sge& sge : sges) {
    if (buffer.empty()) break;
    if (offset >= sge.length) {
      offset -= sge.length;
      continue;
    }
    // The whole SGE is checked, so that one which overruns its region fails before data moves.
    const auto start = keys.translate(accessor, sge.lkey, sge.addr, sge.length, access);
    if (!start) return start.error();
    const size_t size = std::min<uint64_t>(buffer.size(), sge.length - offset);
    prefetch_user_memory(*start + offset, size, sge.length - offset);
    if (!copy(*start + offset, buffer.first(size))) return KeyError::kUnmapped;
    buffer = buffer.subspan(size);
    offset = 0;
  }
  return KeyError::kNone;
}

KeyError check_bind(Accessor accessor, const Region* region, const WindowBind& bind) {
  if (region == nullptr || region->key != bind.region_key ||
      region->kind != Region::Kind::kMemory) {
    return KeyError::kUnknownKey;
  }
  if (region->domain != accessor.domain) return KeyError::kWrongDomain;
  const bool writes = (bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const unsigned needed = IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0);
  if ((region->access & needed) != needed) return KeyError::kNoPermission;
  return covers(*region, bind.address, bind.length) ? KeyError::kNone : KeyError::kOutOfBounds;
}

}  // namespace

std::string_view describe(KeyError error) noexcept {
  switch (error) {
    case KeyError::kNone: break;
    case KeyError::kUnknownKey: return "the key is not registered";
    case KeyError::kWrongDomain: return "the key belongs to another protection domain";
    case KeyError::kWrongQp: return "the window is bound to another QP";
    case KeyError::kNoPermission: return "the key does not grant this access";
    case KeyError::kOutOfBounds: return "the range is outside the key's memory";
    case KeyError::kUnmapped: return "the registered memory is no longer mapped for this access";
    case KeyError::kWindowInUse: return "the window is already bound";
  }
  return "no error";
}

KeyTable::KeyTable(uint64_t seed)
    : random_(seed), shuffle_(Random(random_.next())), salt_(shuffle_.hide(kIndexMask)) {}

Region& KeyTable::add(const Region& region) {
  constexpr size_t kQuarantine = 1024;
  const bool is_full = regions_.size() == kMaxKeys;
  if (is_full && unused_.empty()) fail(ENOMEM, "a context holds at most {} memory keys", kMaxKeys);

  auto index = static_cast<uint32_t>(regions_.size());
  if (is_full || unused_.size() > kQuarantine) {
    index = unused_.front();
    unused_.pop_front();
  } else {
    regions_.push_back({.key = (shuffle_.hide(index) ^ salt_) << 8});
  }
  Region& added = regions_[index];
  const uint32_t previous_key = added.key;
  added = region;
  added.key = previous_key;
  retag(added);
  return added;
}

void KeyTable::remove(Region& region) {
  unused_.push_back(index_of(region.key));
  unbind(region);
  region.kind = Region::Kind::kUnused;
}

void KeyTable::retag(Region& region) noexcept { region.key ^= 1 + random_.below(kTagMask); }

uint32_t KeyTable::index_of(uint32_t key) const noexcept {
  return shuffle_.reveal((key >> 8) ^ salt_);
}

Region* KeyTable::find_ignoring_tag(uint32_t key) noexcept {
  const uint32_t index = index_of(key);
  if (index >= regions_.size() || regions_[index].kind == Region::Kind::kUnused) return nullptr;
  return &regions_[index];
}

Result<uintptr_t, KeyError> KeyTable::translate(Accessor accessor, uint32_t key, uint64_t address,
                                                uint64_t length, unsigned access) noexcept {
  last_ = {key, access, address, length};
  const Region* region = find_ignoring_tag(key);
  if (region == nullptr || region->key != key) return KeyError::kUnknownKey;
  if (region->kind != Region::Kind::kMemory) {
    if (region->parent == nullptr || (access & kRemoteAccess) == 0) return KeyError::kUnknownKey;
    if (region->bound_qp != 0 && region->bound_qp != accessor.qp) return KeyError::kWrongQp;
  }
  if (region->domain != accessor.domain) return KeyError::kWrongDomain;
  if ((region->access & access) != access) return KeyError::kNoPermission;
  if (!covers(*region, address, length)) return KeyError::kOutOfBounds;
  const uintptr_t memory = region->memory + (address - region->iova);
  if (watcher_ != nullptr && access != 0) {
    const bool writes = access != IBV_ACCESS_REMOTE_READ;
    watcher_(accessor.qp, memory, writes ? length : 0, (access & kRemoteAccess) != 0);
  }
  return memory;
}

Phrase KeyTable::explain_failure(KeyError error) const noexcept {
  const auto [key, access, address, length] = last_;
  const char side = (access & kRemoteAccess) != 0 ? 'r' : 'l';
  const Region* region = index_of(key) < regions_.size() ? &regions_[index_of(key)] : nullptr;
  if (region == nullptr || region->key != key)
    return Phrase("fails: {}key {:#x} is not registered", side, key);
  if (region->kind == Region::Kind::kUnused)
    return Phrase("fails: {}key {:#x} was deregistered", side, key);

  const Phrase name("{} {:#x}", region->kind == Region::Kind::kMemory ? "MR" : "window", key);
  switch (error) {
    case KeyError::kOutOfBounds:
      if (address < region->iova)
        return Phrase("starts {} before {}", region->iova - address, name.view());
      return Phrase("runs {} past the end of {}", address - region->iova + length - region->length,
                    name.view());
    case KeyError::kNoPermission:
      return Phrase("fails: {} lacks IBV_ACCESS_{}", name.view(), name_of_access(access));
    case KeyError::kUnknownKey:
      return Phrase("fails: {} {}", name.view(), side == 'r' ? "is not bound" : "is no lkey");
    default: return Phrase("fails at {}: {}", name.view(), describe(error));
  }
}

KeyError KeyTable::gather(Accessor accessor, std::span<const ibv_sge> sges, uint64_t offset,
                          Bytes to) noexcept {
  return for_each_piece(*this, accessor, 0, sges, offset, to, [](uintptr_t address, Bytes piece) {
    return read_user_memory(piece, address);
  });
}

KeyError KeyTable::scatter(Accessor accessor, std::span<const ibv_sge> sges, uint64_t offset,
                           ConstBytes from) noexcept {
  return for_each_piece(*this, accessor, IBV_ACCESS_LOCAL_WRITE, sges, offset, from,
                        write_user_memory);
}

// IBTA vol. 1, 10.6.7.2
KeyError KeyTable::bind_window(Accessor accessor, const WindowBind& bind) noexcept {
  Region* window = find_ignoring_tag(bind.window_key);
  if (window == nullptr || window->kind == Region::Kind::kMemory) return KeyError::kUnknownKey;
  if (window->domain != accessor.domain) return KeyError::kWrongDomain;
  const bool is_type2 = window->kind == Region::Kind::kWindowType2;
  const bool is_zero_based = (bind.access & IBV_ACCESS_ZERO_BASED) != 0;
  if (is_type2 && window->parent != nullptr) return KeyError::kWindowInUse;
  if (is_type2 && bind.length == 0) return KeyError::kOutOfBounds;
  if (!is_type2 && is_zero_based) return KeyError::kNoPermission;

  Region* region = find_ignoring_tag(bind.region_key);
  if (bind.length > 0) {
    const KeyError error = check_bind(accessor, region, bind);
    if (error != KeyError::kNone) return error;
  }
  unbind(*window);
  window->key = (window->key & ~kTagMask) | (bind.new_key & kTagMask);
  if (bind.length == 0) return KeyError::kNone;  // This is how a type 1 window is closed.

  window->access = bind.access & kRemoteAccess;
  window->iova = is_zero_based ? 0 : bind.address;
  window->length = bind.length;
  window->memory = region->memory + (bind.address - region->iova);
  window->parent = region;
  ++region->windows;
  if (is_type2) {
    window->bound_qp = accessor.qp;
    ++bound_type2_windows_;
  }
  return KeyError::kNone;
}

KeyError KeyTable::invalidate_window(Accessor accessor, uint32_t key) noexcept {
  Region* window = find_ignoring_tag(key);
  if (window == nullptr || window->key != key) return KeyError::kUnknownKey;
  if (window->kind != Region::Kind::kWindowType2) return KeyError::kNoPermission;
  if (window->domain != accessor.domain) return KeyError::kWrongDomain;
  if (window->bound_qp != 0 && window->bound_qp != accessor.qp) return KeyError::kWrongQp;
  unbind(*window);
  return KeyError::kNone;
}

void KeyTable::invalidate_windows_of(uint32_t qp) noexcept {
  if (bound_type2_windows_ == 0) return;
  for (Region& region : regions_) {
    if (region.bound_qp == qp) unbind(region);
  }
}

void KeyTable::unbind(Region& window) noexcept {
  if (window.parent == nullptr) return;
  --window.parent->windows;
  if (window.bound_qp != 0) --bound_type2_windows_;
  window.parent = nullptr;
  window.bound_qp = 0;
}

}  // namespace softrnic::memory
