#include "guest/process/library_choice.h"

#include <dlfcn.h>
#include <unistd.h>

#include "base/text.h"
#include "devices/opencl/layer_support.h"
#include "guest/nvidia/visible.h"
#include "guest/process/slice_paths.h"
#include "guest/slice.h"

namespace gpuslice::guest {
namespace {

/// An OpenCL loader is about to load a vendor's library; it reads OPENCL_LAYERS after that.
bool prepare_for_vendor(const char* loader, const char* vendor) {
  if (!devices::supports_layers(loader)) {
    throw Error(
        "{} ignores OpenCL layers, so this slice's limits cannot be enforced through it; have the "
        "program use ocl-icd 2.3 or later (Debian: ocl-icd-libopencl1)",
        loader);
  }
  restore_environment();
  if (base_name(vendor).starts_with("libnvidia-opencl") && getenv(nvidia::kVisibleVariable) != nullptr) {
    const Slice* slice = gpuslice_slice_2();
    if (slice != nullptr) setenv(nvidia::kVisibleVariable, nvidia::visible_uuids(*slice).c_str(), 1);
  }
  return true;
}

const char* if_present(const std::string& ours, const char* theirs) {
  return access(ours.c_str(), F_OK) == 0 ? ours.c_str() : theirs;
}

}  // namespace

const char* choose_library(const char* file, const void* caller) noexcept {
  const SlicePaths* const slice = slice_paths();
  if (slice == nullptr) return file;
  // A full path, or the caller's RPATH, would get past LD_LIBRARY_PATH.
  const std::string_view name = base_name(file);
  if (name.starts_with("libcuda.so")) return if_present(slice->cuda_path, file);
  if (name.starts_with("libnvidia-ml.so")) return if_present(slice->nvml_path, file);
  if (name.starts_with("libOpenCL.so")) return if_present(slice->loader_path, file);
  if (name.starts_with("libhsa-runtime64")) prepare_for_hsa();

  Dl_info from{};
  if (dladdr(caller, &from) == 0 || !base_name(from.dli_fname).starts_with("libOpenCL")) return file;
  return guarded(false, [&] { return prepare_for_vendor(from.dli_fname, file); }) ? file : nullptr;
}

}  // namespace gpuslice::guest
