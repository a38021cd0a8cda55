// A libcuda.so.1 for a machine without a GPU.
#include "devices/nvidia/cuda_api.h"

extern "C" __attribute__((visibility("default"))) CUresult cuInit(unsigned) { return CUDA_ERROR_NO_DEVICE; }
