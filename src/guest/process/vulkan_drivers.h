// A Vulkan loader passes over a layer that it cannot find, or is told to skip. So each driver makes an instance only
// for a call that has come through our layer.
#pragma once

#include <string_view>

namespace gpuslice::guest {

/// What to give a loader in place of one of a driver's entry points, which may be null.
void* guard_vulkan_driver(std::string_view name, void* entry_point) noexcept;

}  // namespace gpuslice::guest
