// Drivers and loaders read their variables once, as they start. They are given the slice's values here, so the
// variables themselves never change under the program's other threads, and mean to them and their children what they
// set.
#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <mutex>
#include <set>
#include <string>

#include "base/text.h"
#include "guest/per_process.h"
#include "guest/process/slice_paths.h"
#include "guest/slice.h"
#include "state/environment.h"
#include "state/mps_server.h"

namespace gpuslice::guest {
namespace {

constexpr std::string_view kVisible = "CUDA_VISIBLE_DEVICES";
constexpr std::string_view kRocrVisible = "ROCR_VISIBLE_DEVICES";

std::string_view library_of(const void* caller) {
  Dl_info from{};
  return dladdr(caller, &from) != 0 ? base_name(from.dli_fname) : "";
}

bool is_driver(const void* caller) {
  const std::string_view name = library_of(caller);
  return name == GPUSLICE_REAL_CUDA || name.starts_with("libcuda.so") || name.starts_with("libnvidia-opencl");
}

/// A copy that lasts. There are few.
char* kept(std::string value) {
  struct Values {
    std::mutex mutex;
    std::set<std::string> all;
  };
  Values& values = PerProcess<Values>::get();
  const std::scoped_lock lock(values.mutex);
  return const_cast<char*>(values.all.insert(std::move(value)).first->c_str());
}

/// What the program's own value selects among the slice's devices.
char* visible_uuids(const char* own, bool past_stand_in) {
  static constinit char none = '\0';
  return guarded(&none, [&] {
    const Slice* slice = gpuslice_slice_3();
    const std::vector<size_t> visible =
        slice != nullptr ? visible_to(kCuda, slice->devices(), own) : std::vector<size_t>{};
    // Without the stand-in, it would show the whole device and charge no managed memory.
    const Libraries& libraries = slice_paths()->libraries;
    if (!visible.empty() && !slice->launches_paced && !libraries.has(libraries.cuda))
      throw Error("{} is gone, so the slice's limits cannot be enforced; restart the slice", libraries.cuda);
    const auto is_limited = [&](size_t device) { return slice->limit(device).has_value(); };
    if (past_stand_in && std::ranges::any_of(visible, is_limited) && !slice->launches_paced) {
      throw Error(
          "a library has loaded NVIDIA's driver by its RPATH, so managed memory could not be limited; start the "
          "program with LD_PRELOAD={}",
          libraries.cuda);
    }
    std::string list;
    for (const size_t device : visible) list += (list.empty() ? "" : ",") + slice->devices()[device].id();
    return kept(list);
  });
}

char* mps_setting(std::string_view name, char* own) {
  return guarded(own, [&] {
    const Slice* slice = gpuslice_slice_3();
    if (slice == nullptr || slice->outermost().concurrent == 0) return own;
    if (name == "CUDA_MPS_PIPE_DIRECTORY")
      return kept(MpsDir(slice_paths()->dir.state_dir(), slice->outermost().user, slice->devices().front()).pipes());
    if (name == "CUDA_MPS_PROTOCOL_VERSION") return kept(kMpsProtocol);
    if (name != "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" || slice->sm_share() == 0) return own;
    const double asked = own != nullptr ? std::strtod(own, nullptr) : 0;
    return asked > 0 && asked < slice->sm_share() ? own : kept(std::to_string(slice->sm_share()));
  });
}

/// A Vulkan loader looks for implicit layers under each of these.
char* with_vulkan_layer(char* own) {
  const Libraries& libraries = slice_paths()->libraries;
  if (!libraries.has(libraries.vulkan)) return own;
  return guarded(own, [&] {
    return kept(fmt::format("{}:{}", libraries.dir(), own != nullptr && *own != '\0' ? own : "/etc/xdg"));
  });
}

// Allocators ask before they have started, so it must not look for the next definition, which could allocate.
char* value_for(const void* caller, std::string_view name) {
  char* value = variable_in(environ, name);
  // Another library's constructor is running before ours.
  if (value != nullptr && value == kHidden && slice_paths() != nullptr) value = variable_in(environ, name);
  if (name == kVisible && is_driver(caller) && slice_paths() != nullptr)
    return visible_uuids(value, library_of(caller).starts_with("libcuda.so"));
  if (name.starts_with("CUDA_MPS_") && is_driver(caller) && slice_paths() != nullptr) return mps_setting(name, value);
  if (name == "XDG_CONFIG_DIRS" && library_of(caller).starts_with("libvulkan") && slice_paths() != nullptr)
    return with_vulkan_layer(value);
  // The runtime would count the machine's GPUs. Our tool applies it to the slice's.
  if (value != nullptr && name == kRocrVisible && library_of(caller).starts_with("libhsa-runtime") &&
      slice_paths() != nullptr)
    return nullptr;
  return value;
}

}  // namespace

GPUSLICE_HOOK(char*, getenv, const char* name) { return value_for(__builtin_return_address(0), name); }

GPUSLICE_HOOK(char*, secure_getenv, const char* name) {
  return getauxval(AT_SECURE) == 0 ? value_for(__builtin_return_address(0), name) : nullptr;
}

}  // namespace gpuslice::guest
