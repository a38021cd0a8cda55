// What the tests' OpenCL layers share.
#pragma once

#include <CL/cl_layer.h>

/// The calls beneath the layer.
inline cl_icd_dispatch next;

/// Each layer defines this.
void install(cl_icd_dispatch& dispatch);
