// The HSA runtime passes over a tool that it cannot load, in silence. So hsa_init is checked here.
#include <dlfcn.h>

#include "devices/hsa/hsa_api.h"
#include "guest/process/slice_paths.h"
#include "guest/slice.h"

namespace {

/// The runtime is often in a library's own scope, where RTLD_NEXT does not look.
template <class Function>
Function* in_runtime(const char* name, const void* caller) {
  Dl_info from{};
  dladdr(caller, &from);
  for (const char* file : {from.dli_fname, gpuslice::devices::kHsaLibrary}) {
    void* library = file != nullptr ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (library != nullptr) dlclose(library);
    if (function != nullptr && function != dlsym(RTLD_DEFAULT, name)) return reinterpret_cast<Function*>(function);
  }
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

GPUSLICE_EXPORT hsa_status_t hook_hsa_init() __asm__("hsa_init");

hsa_status_t hook_hsa_init() {
  using namespace gpuslice::guest;
  const void* caller = __builtin_return_address(0);
  auto* const real = in_runtime<decltype(hsa_init)>("hsa_init", caller);
  if (real == nullptr) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  prepare_for_hsa();
  const hsa_status_t status = real();
  if (status != HSA_STATUS_SUCCESS || slice_paths() == nullptr) return status;
  const Slice* slice = gpuslice_slice_3();
  if (slice != nullptr && slice->hsa_guarded) return status;
  static constinit Notice notice;
  notice.once("the HSA runtime did not load the tool in HSA_TOOLS_LIB, so the slice's limits cannot be enforced");
  in_runtime<decltype(hsa_shut_down)>("hsa_shut_down", caller)();
  return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}
