// Vulkan and OpenGL reach the kernel module through the same libraries. Our layer paces the first. The second writes
// its work straight into its channels, where it cannot be held.
#pragma once

#include <cstdint>

namespace gpuslice::guest::nvidia {

enum class Requester : uint8_t {
  kCompute,
  kVulkan,
  kOpenGl,
  kStartingVulkan,  ///< which starts EGL too, and asks for a channel that it has no use for
};

/// Of the request that this thread is making from `caller`.
Requester requester(const void* caller) noexcept;

}  // namespace gpuslice::guest::nvidia
