#pragma once

#include <string_view>

namespace gpuslice::container {

/// Where a container sees the state directory.
constexpr std::string_view kInside = "/.gpuslice";

}  // namespace gpuslice::container
