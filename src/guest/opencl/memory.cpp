#include "guest/opencl/memory.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "guest/per_process.h"

namespace gpuslice::guest::opencl {
namespace {

using Charges = std::vector<Charge>;

/// A driver may destroy a released buffer on a thread of its own, just after clFinish has returned.
constexpr Duration kDestructionLag = 10ms;

struct Pointers {
  std::mutex mutex;
  std::unordered_map<void*, Charges> charges;
};

std::vector<cl_device_id> devices_of(cl_context context) {
  size_t size = 0;
  if (next.clGetContextInfo(context, CL_CONTEXT_DEVICES, 0, nullptr, &size) != CL_SUCCESS) return {};
  std::vector<cl_device_id> devices(size / sizeof(cl_device_id));
  next.clGetContextInfo(context, CL_CONTEXT_DEVICES, size, devices.data(), nullptr);
  return devices;
}

Bytes size_of(cl_mem object) {
  size_t stated = 0;
  next.clGetMemObjectInfo(object, CL_MEM_SIZE, sizeof stated, &stated, nullptr);
  if (stated != 0) return {stated};
  size_t product = 1;
  for (const cl_image_info factor :
       {CL_IMAGE_ELEMENT_SIZE, CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT, CL_IMAGE_DEPTH, CL_IMAGE_ARRAY_SIZE}) {
    size_t value = 0;
    next.clGetImageInfo(object, factor, sizeof value, &value, nullptr);
    product *= std::max<size_t>(value, 1);
  }
  return {product};
}

}  // namespace

Reservation::Reservation(cl_context context, cl_device_id device, Bytes size) noexcept
    : status_(guarded(CL_OUT_OF_HOST_MEMORY, [&] {
        std::vector<size_t> charged;  // sub-devices share their parent's memory
        for (cl_device_id each : device != nullptr ? std::vector{device} : devices_of(context)) {
          const auto index = slice_device(each);
          if (!index || std::count(charged.begin(), charged.end(), *index) != 0) continue;
          if (const cl_int refusal = charge(each, size)) return refusal;
          charged.push_back(*index);
        }
        return CL_SUCCESS;
      })) {}

cl_int Reservation::charge(cl_device_id device, Bytes size) {
  cl_ulong most = 0;
  get_device_info(next.clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof most, &most, nullptr);
  const size_t index = *slice_device(device);
  gpuslice_allocation_3()->refused_at = kLongAgo;
  const std::optional<Bytes> limit = slice().limit(index);
  if (limit && size > *limit) slice().note_refusal(index, size);
  if (limit && size.count > most) return CL_INVALID_BUFFER_SIZE;
  if (counted_at_ioctl(index) || runs_on_hsa(index)) return CL_SUCCESS;

  Charge charge = Charge::trial(slice(), index, size);
  for (Duration waited{}; !charge && waited < kDestructionLag; waited += 1ms) {
    std::this_thread::sleep_for(1ms);
    charge = Charge::trial(slice(), index, size);
  }
  if (!charge) return slice().note_refusal(index, size), CL_MEM_OBJECT_ALLOCATION_FAILURE;
  charges_.push_back(std::move(charge));
  return CL_SUCCESS;
}

cl_mem Reservation::commit(cl_mem object, cl_int* error) noexcept {
  if (object == nullptr || charges_.empty()) return object;
  auto* kept = new (std::nothrow) Charges(std::move(charges_));
  const auto release = [](cl_mem, void* charges) { delete static_cast<Charges*>(charges); };
  if (kept != nullptr && next.clSetMemObjectDestructorCallback(object, release, kept) == CL_SUCCESS) return object;
  delete kept;
  next.clReleaseMemObject(object);
  return fail(error, CL_OUT_OF_HOST_MEMORY);
}

void Reservation::commit(void* pointer) noexcept {
  guarded(false, [&] {
    Pointers& pointers = PerProcess<Pointers>::get();
    const std::scoped_lock lock(pointers.mutex);
    pointers.charges[pointer] = std::move(charges_);
    return true;
  });
}

void forget_pointer(void* pointer) noexcept {
  Pointers* pointers = PerProcess<Pointers>::peek();
  if (pointers == nullptr) return;
  const std::scoped_lock lock(pointers->mutex);
  pointers->charges.erase(pointer);
}

cl_mem charge_created(cl_context context, cl_mem object, cl_int* error) noexcept {
  Reservation reservation(context, nullptr, size_of(object));
  if (reservation.status() == CL_SUCCESS) return reservation.commit(object, error);
  next.clReleaseMemObject(object);
  return fail(error, CL_MEM_OBJECT_ALLOCATION_FAILURE);
}

cl_int enqueue_free(cl_api_clEnqueueSVMFree real, cl_command_queue queue, cl_uint count, void** pointers,
                    FreeCallback callback, void* data, cl_uint wait_count, const cl_event* waits,
                    cl_event* event) noexcept {
  // A callback of the program's frees the memory itself, through clSVMFree.
  if (callback != nullptr || pointers == nullptr)
    return real(queue, count, pointers, callback, data, wait_count, waits, event);
  return guarded(CL_OUT_OF_HOST_MEMORY, [&] {
    Pointers& all = PerProcess<Pointers>::get();
    auto leaving = std::make_unique<decltype(all.charges)>();
    {
      const std::scoped_lock lock(all.mutex);
      for (void* pointer : std::span(pointers, count)) leaving->insert(all.charges.extract(pointer));
    }
    cl_event freed = nullptr;
    const cl_int result = real(queue, count, pointers, nullptr, data, wait_count, waits, &freed);
    if (result != CL_SUCCESS) {
      const std::scoped_lock lock(all.mutex);
      all.charges.merge(*leaving);
      return result;
    }
    const auto release = [](cl_event, cl_int, void* charges) {
      delete static_cast<decltype(Pointers::charges)*>(charges);
    };
    auto* kept = leaving.release();
    if (next.clSetEventCallback(freed, CL_COMPLETE, release, kept) != CL_SUCCESS) delete kept;
    if (event != nullptr) {
      *event = freed;
    } else {
      next.clReleaseEvent(freed);
    }
    return result;
  });
}

}  // namespace gpuslice::guest::opencl
