// A stand-in library defines only the calls that we change, and depends on the real one under another
// name. Every other symbol then resolves straight to the real library.
#pragma once

#include <dlfcn.h>

#include "guest/boundary.h"

/// Exports `name` as the function `handler`. An indirect function needs no signature, and costs no jump.
#define GPUSLICE_STAND_IN(name, ...)                                                                  \
  extern "C" {                                                                                        \
  __attribute__((no_sanitize("address", "thread", "undefined"), used)) static auto resolve_##name() { \
    return reinterpret_cast<void (*)()>(__VA_ARGS__);                                                 \
  }                                                                                                   \
  }                                                                                                   \
  GPUSLICE_EXPORT void export_##name() __asm__(#name) __attribute__((ifunc("resolve_" #name)));

namespace gpuslice::guest {

/// The real library's function, or null. `library` is the name that the stand-in depends on.
inline void* real_symbol(const char* library, const char* name) noexcept {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (symbol == nullptr) dlerror();  // not for the program to find
  return symbol;
}

}  // namespace gpuslice::guest
