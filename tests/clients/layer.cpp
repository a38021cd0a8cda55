#include "layer.h"

extern "C" __attribute__((visibility("default"))) cl_int clGetLayerInfo(cl_layer_info param_name, size_t,
                                                                        void* param_value, size_t*) {
  if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  *static_cast<cl_layer_api_version*>(param_value) = CL_LAYER_API_VERSION_100;
  return CL_SUCCESS;
}

extern "C" __attribute__((visibility("default"))) cl_int clInitLayer(cl_uint num_entries,
                                                                     const cl_icd_dispatch* target_dispatch,
                                                                     cl_uint* num_entries_ret,
                                                                     const cl_icd_dispatch** layer_dispatch_ret) {
  static cl_icd_dispatch dispatch;
  next = *target_dispatch;
  install(dispatch);
  *num_entries_ret = num_entries;
  *layer_dispatch_ret = &dispatch;
  return CL_SUCCESS;
}
