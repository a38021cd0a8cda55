// dlopen finds its caller's RUNPATH and $ORIGIN from its return address, so the hook must end in a
// jump, not a call. This file is always optimised and never instrumented; a test checks the result.
#include "guest/boundary.h"
#include "guest/process/library_choice.h"
#include "guest/process/next.h"

namespace {

constinit gpuslice::guest::Next<void*(const char*, int)> next_dlopen("dlopen");

/// Fails in the usual way, with a dlerror.
constexpr const char* kRefused = "/dev/null/refused-by-gpuslice";

}  // namespace

GPUSLICE_EXPORT void* hook_dlopen(const char* file, int flags) __asm__("dlopen");

void* hook_dlopen(const char* file, int flags) {
  if (file != nullptr) {
    const auto choice = gpuslice::guest::choose_library({file, flags}, __builtin_return_address(0));
    file = choice.file != nullptr ? choice.file : kRefused;
    flags = choice.flags;
  }
  return next_dlopen.get()(file, flags);
}
