// NVIDIA's driver reads CUDA_VISIBLE_DEVICES once, as it starts. It is given the slice's devices here, so the variable
// itself never changes under the program's other threads, and means to them and their children what they set.
#include <dlfcn.h>
#include <unistd.h>

#include <string>

#include "base/text.h"
#include "guest/process/slice_paths.h"
#include "guest/slice.h"
#include "state/environment.h"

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

/// What the program's own value selects among the slice's devices. It lasts until the thread's next call.
char* visible_uuids(const char* own) {
  static constinit thread_local std::array<char, kMaxDevices * 41 + 1> answer{};
  answer = {};
  guarded(false, [&] {
    const Slice* slice = gpuslice_slice_2();
    const std::vector<size_t> visible =
        slice != nullptr ? visible_to(kCuda, slice->devices(), own) : std::vector<size_t>{};
    // Without the stand-in, it would show the whole device and charge no managed memory.
    const Libraries& libraries = slice_paths()->libraries;
    if (!visible.empty() && !slice->launches_paced && !libraries.has(libraries.cuda))
      throw Error("{} is gone, so the slice's limits cannot be enforced; restart the slice", libraries.cuda);
    std::string list;
    for (const size_t device : visible) list += (list.empty() ? "" : ",") + slice->devices()[device].id();
    return list.copy(answer.data(), answer.size() - 1) != 0;
  });
  return answer.data();
}

}  // namespace

// Allocators call it before they have started, so it must not look for the next definition, which could allocate.
GPUSLICE_HOOK(char*, getenv, const char* name) {
  char* value = variable_in(environ, name);
  // Another library's constructor is running before ours.
  if (value != nullptr && value == kHidden && slice_paths() != nullptr) value = variable_in(environ, name);
  if (name == kVisible && is_driver(__builtin_return_address(0)) && slice_paths() != nullptr)
    return visible_uuids(value);
  // The runtime would count the machine's GPUs. Our tool applies it to the slice's.
  if (value != nullptr && name == kRocrVisible &&
      library_of(__builtin_return_address(0)).starts_with("libhsa-runtime") && slice_paths() != nullptr)
    return nullptr;
  return value;
}

}  // namespace gpuslice::guest
