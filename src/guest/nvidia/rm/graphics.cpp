#include "guest/nvidia/rm/graphics.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>

#include "base/text.h"
#include "guest/slice.h"

namespace gpuslice::guest::nvidia {
namespace {

constexpr std::array<std::string_view, 5> kSharedLibraries{"libnvidia-egl", "libnvidia-gl", "libnvidia-vk",
                                                           "libEGL_nvidia", "libGLX_nvidia"};
/// A program makes an OpenGL context through one of these.
constexpr std::array<std::string_view, 4> kOpenGlLibraries{"libEGL.so", "libEGL_nvidia", "libGLX.so", "libGL.so"};

bool lies_in(const void* code, std::span<const std::string_view> libraries) {
  Dl_info found{};
  return dladdr(code, &found) != 0 && std::ranges::any_of(libraries, [&](std::string_view start) {
           return base_name(found.dli_fname).starts_with(start);
         });
}

/// It looks no further than the program's own call.
bool called_through_opengl() {
  struct Search {
    bool in_driver = false;
    bool found = false;
  } search;
  const auto look = [](_Unwind_Context* frame, void* state) {
    auto& [in_driver, found] = *static_cast<Search*>(state);
    const auto* code = reinterpret_cast<const void*>(_Unwind_GetIP(frame));
    found = lies_in(code, kOpenGlLibraries);
    const bool was_in_driver = std::exchange(in_driver, lies_in(code, kSharedLibraries));
    return found || (was_in_driver && !in_driver) ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(look, &search);
  return search.found;
}

}  // namespace

Requester requester(const void* caller) noexcept {
  // A library makes all of its requests from one place, and looking that up is slow.
  static constinit std::atomic<const void*> of_compute{nullptr};
  if (caller == of_compute || !lies_in(caller, kSharedLibraries)) return of_compute = caller, Requester::kCompute;
  const Allocation& call = *gpuslice_allocation_3();
  if (call.starts_vulkan_driver) return Requester::kStartingVulkan;
  const Slice* slice = gpuslice_slice_3();
  const bool vulkan = call.in_vulkan_layer || (slice != nullptr && slice->vulkan_guarded && !called_through_opengl());
  return vulkan ? Requester::kVulkan : Requester::kOpenGl;
}

}  // namespace gpuslice::guest::nvidia
