#pragma once

#include <cstdlib>
#include <string>

#include "guest/slice.h"

namespace gpuslice::guest::nvidia {

constexpr const char* kVisibleVariable = "CUDA_VISIBLE_DEVICES";

/// The value that makes the driver show what the program's own value selects among the slice's devices.
inline std::string visible_uuids(const Slice& slice) {
  std::string list;
  for (const size_t device : cuda_visible(slice.devices(), getenv(kVisibleVariable))) {
    list += (list.empty() ? "" : ",") + slice.devices()[device].id();
  }
  return list;
}

}  // namespace gpuslice::guest::nvidia
