#include "cli/guests.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "devices/opencl/layer_support.h"
#include "state/registry.h"

namespace gpuslice::cli {

namespace {

namespace fs = std::filesystem;

/// The loader that we replace may have found drivers through OCL_ICD_FILENAMES, which older ocl-icd
/// ignores. So it gets a vendors directory that names those as well as the installed ones.
void carry_over_vendors(const SliceDir& dir, const std::string& loader) {
  const char* named = getenv("OCL_ICD_FILENAMES");
  if (named == nullptr || devices::library_mentions(loader.c_str(), "OCL_ICD_FILENAMES")) return;
  std::map<std::string, std::string> drivers;
  const auto add = [&](std::string_view file) {
    const std::string_view name = base_name(file);
    if (!name.empty()) drivers.emplace(name.substr(0, name.find(".so")), file);
  };
  for (std::string_view list = named; !list.empty();) add(take_item(list, ":"));
  const char* installed = getenv("OCL_ICD_VENDORS");
  std::error_code none;
  for (const auto& entry : fs::directory_iterator(installed != nullptr ? installed : "/etc/OpenCL/vendors", none)) {
    std::string line;
    if (entry.path().extension() == ".icd" && std::getline(std::ifstream(entry.path()), line)) add(trim(line));
  }

  const std::string vendors = dir.path() + "/vendors";
  make_directory(vendors, 0755);
  for (const auto& [name, file] : drivers) {
    File::create(fmt::format("{}/{}.icd", vendors, name), std::as_bytes(std::span(file)), file.size());
  }
  setenv("OCL_ICD_VENDORS", vendors.c_str(), 1);
}

}  // namespace

void link_guests(const SliceDir& dir, const devices::Inventory& inventory) {
  const fs::path guests = installed_guests();
  const auto link = [&](std::string_view name, const fs::path& target) {
    // Loaders pass over a library that they cannot open, and the program would run unlimited.
    if (access(target.c_str(), R_OK) != 0) throw system_error("use", target.string());
    fs::create_symlink(target, fs::path(dir.lib()) / name);
  };
  link(kPreloadName, guests / kPreloadName);
  link(kLayerName, guests / kLayerName);
  link(kToolName, guests / kToolName);
  if (!inventory.cuda_library.empty()) {
    link(GPUSLICE_REAL_CUDA, inventory.cuda_library);
    link(kCudaName, guests / kCudaName);
  }
  if (!inventory.nvml_library.empty()) {
    link(GPUSLICE_REAL_NVML, inventory.nvml_library);
    link(kNvmlName, guests / kNvmlName);
  }
  if (!inventory.opencl_loader.empty()) {
    link(kLoaderName, inventory.opencl_loader);
    carry_over_vendors(dir, inventory.opencl_loader);
  }
}

void copy_guest_links(const SliceDir& dir, const SliceDir& outer) {
  for (const auto& entry : fs::directory_iterator(outer.lib())) {
    fs::copy_symlink(entry, dir.lib() / entry.path().filename());
  }
}

}  // namespace gpuslice::cli
