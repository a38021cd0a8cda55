#pragma once

#include <atomic>

#include "guest/opencl/view.h"
#include "guest/trace.h"

namespace gpuslice::guest::opencl {

/// Null unless the slice is traced. Set when the layer is loaded.
extern TraceRing* const trace;

/// Traces one queue's commands, by the times that the driver keeps. It must never be destroyed.
class KernelTimer {
 public:
  explicit KernelTimer(size_t device) : device_(static_cast<uint8_t>(device)) {}

  /// The command was enqueued at `enqueued`. Without a kernel, it has the name of the call.
  void follow(cl_event event, cl_kernel kernel, Time enqueued) noexcept;

 private:
  struct Command;
  static void CL_CALLBACK finished(cl_event event, cl_int status, void* command);

  uint8_t device_;
  uint32_t track_ = new_queue_track(kOpenCl);
  /// From the device's clock to ours. It is the first command's, so that commands keep their spacing.
  std::atomic<Duration> offset_{Duration{}};
};

// In a traced slice, these turn profiling on.
cl_command_queue create_queue(cl_api_clCreateCommandQueue real, cl_context context, cl_device_id device,
                              cl_command_queue_properties flags, cl_int* error) noexcept;
cl_command_queue create_queue_with(cl_api_clCreateCommandQueueWithProperties real, cl_context context,
                                   cl_device_id device, const cl_queue_properties* properties, cl_int* error) noexcept;

}  // namespace gpuslice::guest::opencl
