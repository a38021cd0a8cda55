// Handlers for calls that allocate. A handler's `call` takes the next function and the program's arguments.
#pragma once

#include <tuple>
#include <vector>

#include "guest/opencl/view.h"

namespace gpuslice::guest::opencl {

/// Memory that belongs to a context may come to lie on any of its devices, so each is charged.
class Reservation {
 public:
  /// With a `device`, only that one is charged.
  Reservation(cl_context context, cl_device_id device, Bytes size) noexcept;

  /// CL_SUCCESS, or why it was refused.
  [[nodiscard]] cl_int status() const { return status_; }
  /// Keeps the charge until the object is destroyed. If that cannot be arranged, releases the object.
  cl_mem commit(cl_mem object, cl_int* error) noexcept;
  /// Keeps the charge until `forget_pointer`.
  void commit(void* pointer) noexcept;

 private:
  cl_int charge(cl_device_id device, Bytes size);

  std::vector<Charge> charges_;
  cl_int status_;
};

void forget_pointer(void* pointer) noexcept;
cl_mem charge_created(cl_context context, cl_mem object, cl_int* error) noexcept;

using FreeCallback = void(CL_CALLBACK*)(cl_command_queue, cl_uint, void**, void*);
cl_int enqueue_free(cl_api_clEnqueueSVMFree real, cl_command_queue queue, cl_uint count, void** pointers,
                    FreeCallback callback, void* data, cl_uint wait_count, const cl_event* waits,
                    cl_event* event) noexcept;

/// Flags have the same type as sizes, and come before them.
template <class... Args>
Bytes size_among(Args... args) {
  return {among<size_t>(args...)};
}

struct CreateBuffer {
  template <class Real, class... Args>
  static cl_mem call(Real real, cl_context context, Args... args) noexcept {
    auto* error = among<cl_int*>(args...);
    Reservation reservation(context, nullptr, size_among(args...));
    if (reservation.status() != CL_SUCCESS) return fail(error, reservation.status());
    return reservation.commit(real(context, args...), error);
  }
};

/// Only the driver knows how large an image or a pipe comes out.
struct CreateThenCharge {
  template <class Real, class... Args>
  static cl_mem call(Real real, cl_context context, Args... args) noexcept {
    cl_mem object = real(context, args...);
    const auto* description = among<const cl_image_desc*>(args...);
    const bool shares_storage = description != nullptr && description->buffer != nullptr;
    return object == nullptr || shares_storage ? object : charge_created(context, object, among<cl_int*>(args...));
  }
};

struct AllocatePointer {
  template <class Real, class... Args>
  static void* call(Real real, cl_context context, Args... args) noexcept {
    Reservation reservation(context, among<cl_device_id>(args...), size_among(args...));
    if (reservation.status() != CL_SUCCESS) return fail(among<cl_int*>(args...), reservation.status());
    void* pointer = real(context, args...);
    if (pointer != nullptr) reservation.commit(pointer);
    return pointer;
  }
};

struct FreePointer {
  template <class Real>
  static auto call(Real real, cl_context context, void* pointer) noexcept {
    forget_pointer(pointer);  // first: once it is freed, another thread may be given the same address
    return real(context, pointer);
  }
};

}  // namespace gpuslice::guest::opencl
