// cuda.h with every version of every call under its own name.
#pragma once

#define __CUDA_API_VERSION_INTERNAL  // NOLINT(bugprone-reserved-identifier): NVIDIA's name
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
