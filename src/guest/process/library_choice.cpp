#include "guest/process/library_choice.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "devices/opencl/layer_support.h"
#include "guest/process/rpath.h"
#include "guest/process/slice_paths.h"
#include "guest/slice.h"

namespace gpuslice::guest {
namespace {

bool load(const std::string& guest) {
  const bool loaded = slice_paths()->libraries.has(guest) && dlopen(guest.c_str(), RTLD_NOW) != nullptr;
  dlerror();  // not for the program to find
  return loaded;
}

/// An OpenCL loader is about to load a vendor's library; it reads OPENCL_LAYERS after that.
bool prepare_for_vendor(const char* loader) {
  if (!devices::supports_layers(loader)) {
    throw Error(
        "{} ignores OpenCL layers, so this slice's limits cannot be enforced through it; have the "
        "program use ocl-icd 2.3 or later (Debian: ocl-icd-libopencl1)",
        loader);
  }
  // The loader would pass over a layer that it cannot load. Once that is loaded, it needs no file.
  const Libraries& libraries = slice_paths()->libraries;
  if (!load(libraries.layer) || !restore_environment())
    throw Error("cannot load {}, so this slice's limits cannot be enforced; restart the slice", libraries.layer);
  return true;
}

const char* if_present(const std::string& ours, const char* theirs) {
  return slice_paths()->libraries.has(ours) ? ours.c_str() : theirs;
}

/// Its Python package has a copy. Another version's structures differ, so that must not be replaced.
bool is_installed_amdsmi(const Libraries& libraries, const char* file) {
  struct stat theirs {};
  struct stat installed {};
  return stat(file, &theirs) == 0 && stat((libraries.dir() + "/" GPUSLICE_REAL_AMDSMI).c_str(), &installed) == 0 &&
         theirs.st_size == installed.st_size;
}

/// A library that is loaded with RTLD_DEEPBIND finds libc's functions before ours, and so do those that it brings in.
/// The ones that we must see the calls of are loaded first.
void prepare_for_deep_binding(const SlicePaths& slice) {
  if ((slice.files.apis() & kCuda) != 0) load(slice.libraries.cuda);
  if ((slice.files.apis() & kOpenCl) != 0) load(slice.libraries.layer);
  if ((slice.files.apis() & kVulkan) != 0 && dlopen("libvulkan.so.1", RTLD_NOW) == nullptr) dlerror();
}

const char* choose_file(const Libraries& libraries, const char* file, const void* caller) {
  const std::string_view name = base_name(file);
  if (dir_name(file) == libraries.dir()) return file;

  // A full path, or the caller's RPATH, would get past LD_LIBRARY_PATH.
  if (name.starts_with("libcuda.so")) return if_present(libraries.cuda, file);
  if (name.starts_with("libnvidia-ml.so")) return if_present(libraries.nvml, file);
  if (name.starts_with("libamd_smi.so") && (name == file || is_installed_amdsmi(libraries, file)))
    return if_present(libraries.amdsmi, file);
  if (name.starts_with("libOpenCL.so")) return if_present(libraries.loader, file);
  if (name.starts_with("libhsa-runtime64")) prepare_for_hsa();

  Dl_info from{};
  if (dladdr(caller, &from) == 0 || !base_name(from.dli_fname).starts_with("libOpenCL")) return file;
  return guarded(false, [&] { return prepare_for_vendor(from.dli_fname); }) ? file : nullptr;
}

}  // namespace

LibraryChoice choose_library(LibraryChoice asked, const void* caller) noexcept {
  const SlicePaths* const slice = slice_paths();
  if (slice == nullptr) return asked;
  const std::string_view name = base_name(asked.file);
  if (name.starts_with("libOpenCL.so") || name.starts_with("libnvidia-opencl") || name.starts_with("libvulkan.so"))
    asked.flags &= ~RTLD_DEEPBIND;
  if ((asked.flags & RTLD_DEEPBIND) != 0) prepare_for_deep_binding(*slice);
  if ((slice->files.apis() & kCuda) != 0 && name != asked.file && needs_cuda_driver(asked.file))
    load(slice->libraries.cuda);
  return {choose_file(slice->libraries, asked.file, caller), asked.flags};
}

}  // namespace gpuslice::guest
