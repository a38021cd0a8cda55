// dlsym finds its caller's place in the search order from its return address, so the hook must end in a jump, not a
// call. This file is always optimised and never instrumented; a test checks the result.
#include <dlfcn.h>

#include <atomic>
#include <string_view>

#include "guest/boundary.h"
#include "guest/process/vulkan_drivers.h"

namespace {

using LookUp = void* (*)(void*, const char*);
constinit std::atomic<LookUp> next_dlsym{nullptr};

[[gnu::noinline]] LookUp find_next() {
  next_dlsym = reinterpret_cast<LookUp>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
  return next_dlsym;
}

}  // namespace

GPUSLICE_HOOK(void*, dlsym, void* library, const char* name) {
  LookUp next = next_dlsym.load(std::memory_order_relaxed);
  if (next == nullptr) next = find_next();
  // A sanitizer asks for RTLD_NEXT before its strlen works.
  if (library != RTLD_NEXT && library != RTLD_DEFAULT && std::string_view(name).starts_with("vk_icd"))
    return gpuslice::guest::guard_vulkan_driver(name, next(library, name));
  return next(library, name);
}
