#include "cli/guests.h"

#include <unistd.h>

#include <filesystem>

#include "core/error.h"

namespace gpuslice::cli {

namespace fs = std::filesystem;

void link_guests(const SliceDir& dir, const devices::Inventory& inventory) {
  const fs::path guests = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/gpuslice";
  const auto link = [&](std::string_view name, const fs::path& target) {
    // Loaders pass over a library that they cannot open, and the program would run unlimited.
    if (access(target.c_str(), R_OK) != 0) throw system_error("use", target.string());
    fs::create_symlink(target, fs::path(dir.lib()) / name);
  };
  link(kPreloadName, guests / kPreloadName);
  link(kLayerName, guests / kLayerName);
  if (!inventory.cuda_library.empty()) {
    link(GPUSLICE_REAL_CUDA, inventory.cuda_library);
    link(kCudaName, guests / kCudaName);
  }
  if (!inventory.nvml_library.empty()) {
    link(GPUSLICE_REAL_NVML, inventory.nvml_library);
    link(kNvmlName, guests / kNvmlName);
  }
  if (!inventory.opencl_loader.empty()) link(kLoaderName, inventory.opencl_loader);
}

void copy_guest_links(const SliceDir& dir, const SliceDir& outer) {
  for (const auto& entry : fs::directory_iterator(outer.lib())) {
    fs::copy_symlink(entry, dir.lib() / entry.path().filename());
  }
}

}  // namespace gpuslice::cli
