#include "guest/opencl/kernel_timer.h"

#include <memory>

namespace gpuslice::guest::opencl {

TraceRing* const trace = gpuslice_trace_1();

struct KernelTimer::Command {
  KernelTimer* timer;
  TraceName name;
  Time enqueued;
};

void KernelTimer::follow(cl_event event, cl_kernel kernel, Time enqueued) noexcept {
  std::array<char, 1024> name{};
  const bool named = kernel != nullptr && next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, name.size() - 1,
                                                               name.data(), nullptr) == CL_SUCCESS;
  auto* command =
      new (std::nothrow) Command{this, trace->name(named ? name.data() : TracedCall::current_name()), enqueued};
  if (command != nullptr && next.clSetEventCallback(event, CL_COMPLETE, finished, command) == CL_SUCCESS) return;
  delete command;
  trace->drop(1);
}

void KernelTimer::finished(cl_event event, cl_int /*status*/, void* command) {
  const std::unique_ptr<Command> done(static_cast<Command*>(command));
  bool known = true;
  const auto time = [&](cl_profiling_info moment) {
    cl_ulong nanoseconds = 0;
    known &= next.clGetEventProfilingInfo(event, moment, sizeof nanoseconds, &nanoseconds, nullptr) == CL_SUCCESS;
    return Time(Duration(nanoseconds));
  };
  const Time queued = time(CL_PROFILING_COMMAND_QUEUED);
  const Time start = time(CL_PROFILING_COMMAND_START);
  const Time end = time(CL_PROFILING_COMMAND_END);
  if (!known) return trace->drop(1);
  KernelTimer& timer = *done->timer;
  Duration unset{};
  timer.offset_.compare_exchange_strong(unset, done->enqueued - queued);
  trace->push(
      {TraceEvent::kKernel, timer.device_, done->name, start + timer.offset_.load(), end - start, 0, {}, timer.track_});
}

cl_command_queue create_queue(cl_api_clCreateCommandQueue real, cl_context context, cl_device_id device,
                              cl_command_queue_properties flags, cl_int* error) noexcept {
  return real(context, device, trace != nullptr ? flags | CL_QUEUE_PROFILING_ENABLE : flags, error);
}

cl_command_queue create_queue_with(cl_api_clCreateCommandQueueWithProperties real, cl_context context,
                                   cl_device_id device, const cl_queue_properties* properties, cl_int* error) noexcept {
  std::vector<cl_queue_properties> changed;
  const bool profiles =
      trace != nullptr && guarded(false, [&] {
        changed = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE};
        for (const cl_queue_properties* pair = properties; pair != nullptr && pair[0] != 0; pair += 2) {
          if (pair[0] == CL_QUEUE_PROPERTIES) {
            changed[1] |= pair[1];
          } else {
            changed.insert(changed.end(), pair, pair + 2);
          }
        }
        changed.push_back(0);
        return true;
      });
  return real(context, device, profiles ? changed.data() : properties, error);
}

}  // namespace gpuslice::guest::opencl
