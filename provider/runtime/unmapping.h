#pragma once

// Works out which pages a call of the program's takes away, for those calls whose arguments do not
// say. The shim makes these calls only while memory is registered.

#include "provider/entry_points.h"

namespace softrnic::provider::unmapping {

// Before madvise() drops pages. Shared memory comes back as it was, and so keeps its keys.
void before_discard(uintptr_t start, size_t size);
void before_shmdt(uintptr_t start);

// Ends the registrations of all addresses that are not mapped now.
void look_for_holes(const char* cause);
// If glibc has mapped registered addresses for a block, they were unmapped behind our back.
void after_allocation(void* block);

// glibc's malloc unmaps by calls that no preload can see. These make the call, and watch it.
void free(const SoftrnicAllocator& glibc, void* block);
void* realloc(const SoftrnicAllocator& glibc, void* block, size_t size);
int trim(const SoftrnicAllocator& glibc, size_t padding);

}  // namespace softrnic::provider::unmapping
