// Every allocation of NVIDIA device memory leaves the process as an ioctl, so it is counted there. We
// observe requests or refuse them; the only one that we send is in time_slices.h.
#include <linux/ioctl.h>

#include <algorithm>
#include <cstdarg>

#include "guest/nvidia/rm/fixed_room.h"
#include "guest/nvidia/rm/graphics.h"
#include "guest/nvidia/rm/objects.h"
#include "guest/nvidia/rm/rdma.h"
#include "guest/nvidia/rm/time_slices.h"
#include "guest/per_process.h"
#include "guest/process/next.h"
#include "guest/process/slice_paths.h"
#include "state/registry.h"

namespace gpuslice::guest::nvidia {
namespace {

constinit Next<int(int, unsigned long, ...)> next_ioctl("ioctl");

/// The largest page that the module rounds an allocation up to.
constexpr uint64_t kPage = 2 * kMiB;

constexpr std::string_view kCannotPace =
    "this program reaches the GPU other than through the slice's CUDA, OpenCL or Vulkan library (by OpenGL or an RPATH "
    "to the driver), so its compute settings cannot be enforced";

struct Call {
  int fd;
  unsigned long request;
  void* argument;
  const void* caller;

  [[nodiscard]] int forward() const { return next_ioctl.get()(fd, request, argument); }
  template <class T>
  [[nodiscard]] T& as() const {
    return *static_cast<T*>(argument);
  }
};

RmObjects& objects() { return PerProcess<RmObjects>::get(); }

size_t device_of(const Slice& slice, RmObjects::Name parent) {
  if (const auto uuid = objects().uuid_of(parent)) {
    if (const auto device = slice.find(*uuid)) return *device;
    throw Error("the program asked for memory on GPU-{}, which is not in its slice", to_string(*uuid));
  }
  const std::vector<size_t> gpus = visible_to(kCuda, slice.devices(), nullptr);
  if (gpus.size() == 1) return gpus.front();
  throw Error(
      "cannot tell which of the slice's GPUs this NVIDIA driver is allocating on, so its limit cannot "
      "be enforced");
}

/// Memory that a thread frees while it carries a charge stays charged there.
std::shared_ptr<Charge> share(Charge charge) {
  return {new Charge(std::move(charge)), [](Charge* freed) {
            if (Charge* carried = gpuslice_allocation_3()->carried) carried->absorb(*freed);
            delete freed;
          }};
}

/// Null to refuse.
std::shared_ptr<Charge> reserve(RmObjects::Name parent, uint64_t size, Requester who, FixedRoom& room) noexcept {
  return guarded<std::shared_ptr<Charge>>(nullptr, [&]() -> std::shared_ptr<Charge> {
    Slice* slice = gpuslice_slice_3();
    if (slice == nullptr) return nullptr;
    const Allocation allocation = *gpuslice_allocation_3();
    if (allocation.carried != nullptr && allocation.carried->size().count >= size)
      return share(allocation.carried->split({size}));
    const bool paced = who == Requester::kCompute ? slice->launches_paced.load() : who != Requester::kOpenGl;
    if (!paced && !slice->allow_unpaced()) throw Error("{}", kCannotPace);
    const Bytes rounded{(Bytes{size} + Bytes{kPage - 1}).count / kPage * kPage};
    const size_t device = device_of(*slice, parent);
    Charge charge(*slice, device, rounded);
    if (!charge) return nullptr;
    if (allocation.waits) room.wait_for(*slice, device, rounded);
    return share(std::move(charge));
  });
}

/// For an object that work is given to.
bool allow_engine(const Call& call, uint32_t object_class) noexcept {
  const Requester who = requester(call.caller);
  const bool in_layer = gpuslice_allocation_3()->in_vulkan_layer;
  if (who != Requester::kOpenGl && (!rm::is_3d(object_class) || in_layer)) return true;
  return guarded(false, [&] {
    Slice* slice = gpuslice_slice_3();
    if (slice != nullptr && who == Requester::kStartingVulkan) return !slice->needs_pacing();
    if (slice != nullptr && !slice->allow_unpaced()) throw Error("{}", kCannotPace);
    return slice != nullptr;
  });
}

/// Forwards the call and, if it worked, has `note` bring our books up to date.
template <class Note>
int observe(const Call& call, const uint32_t& status, Note note) {
  const int result = call.forward();
  if (result == 0 && status == rm::kOk) {
    guarded(false, [&] {
      note();
      return true;
    });
  }
  return result;
}

/// The request's handle and size are read again afterwards: the module fills them in.
template <class Request>
int allocate_memory(const Call& call, Request& request, const uint64_t& size) {
  FixedRoom room;
  const std::shared_ptr<Charge> charge = reserve({request.client, request.parent}, size, requester(call.caller), room);
  if (!charge) {
    request.status = rm::kNoMemory;  // the driver then reports it as it would a full card
    return 0;
  }
  return observe(call, request.status, [&] {
    charge->shrink_to({size});
    objects().add({request.client, request.object}, request.parent, std::nullopt, charge);
  });
}

template <class Request>
int on_alloc(const Call& call) {
  auto& request = call.as<Request>();
  if (rm::takes_work(request.object_class) && !allow_engine(call, request.object_class)) {
    request.status = rm::kNotPermitted;
    return 0;
  }
  if (request.object_class == rm::kClassDeviceMemory && request.parameters != nullptr) {
    const auto& memory = *static_cast<const rm::MemoryParameters*>(request.parameters);
    if ((memory.flags & rm::kVirtual) == 0) return allocate_memory(call, request, memory.size);
  }
  return observe(call, request.status, [&] {
    std::optional<uint32_t> gpu;
    if (request.object_class == rm::kClassDevice && request.parameters != nullptr) {
      gpu = static_cast<const rm::DeviceParameters*>(request.parameters)->instance;
    }
    if (request.client != 0) objects().add({request.client, request.object}, request.parent, gpu, nullptr);
  });
}

int on_heap(const Call& call) {
  auto& request = call.as<rm::Heap>();
  if (request.function == rm::Heap::kAllocate && (request.flags & rm::kVirtual) == 0 && !request.in_host_memory()) {
    return allocate_memory(call, request, request.size);
  }
  if (request.function != rm::Heap::kRelease) return call.forward();
  return observe(call, request.status, [&] { objects().remove({request.client, request.object}); });
}

int on_free(const Call& call) {
  const auto& request = call.as<rm::Free>();
  return observe(call, request.status, [&] { objects().remove({request.client, request.object}); });
}

int on_duplicate(const Call& call) {
  const auto& request = call.as<rm::Duplicate>();
  return observe(call, request.status, [&] {
    objects().duplicate({request.client, request.object}, request.parent,
                        {request.source_client, request.source_object});
  });
}

int on_time_slice(const Call& call, const rm::Control& request) {
  return observe(call, request.status, [&] {
    const RmObjects::Name group{request.client, request.object};
    if (const Slice* slice = gpuslice_slice_3())
      objects().attach(group, adopt_time_slice(device_of(*slice, group), call.fd, request));
  });
}

/// nvidia-smi asks for these past NVML's public calls.
int on_pids(const Call& call, const rm::Control& request) {
  return observe(call, request.status, [&] {
    if (slice_paths() == nullptr) return;
    auto& answer = *static_cast<rm::PidParameters*>(request.parameters);
    const std::set<pid_t> members = slice_paths()->dir.all_members();
    const std::span pids = std::span(answer.pids).first(std::min<size_t>(answer.count, answer.pids.size()));
    const auto foreign = [&](pid_t pid) { return !members.contains(pid); };
    answer.count = static_cast<uint32_t>(std::remove_if(pids.begin(), pids.end(), foreign) - pids.begin());
  });
}

int on_control(const Call& call) {
  const auto& request = call.as<rm::Control>();
  if (request.command == rm::kSetTimeSlice && request.parameters_size == sizeof(uint64_t) && !setting_time_slice())
    return on_time_slice(call, request);
  if (request.command == rm::kGetPids && request.parameters_size == sizeof(rm::PidParameters))
    return on_pids(call, request);
  if (request.command != rm::kGetUuid || request.parameters_size != sizeof(rm::UuidParameters)) return call.forward();
  return observe(call, request.status, [&] {
    const auto& answer = *static_cast<const rm::UuidParameters*>(request.parameters);
    if ((answer.flags & rm::UuidParameters::kBinary) != 0 && answer.length == sizeof(Uuid)) {
      objects().identify({request.client, request.object}, Uuid::from_bytes(answer.data.data()));
    }
  });
}

/// Frame buffers share the type letter, but none of their requests has one of these sizes.
int dispatch(const Call& call) {
  const size_t size = _IOC_SIZE(call.request);
  switch (_IOC_NR(call.request)) {
    case rm::kAlloc:
      if (size == sizeof(rm::LongAlloc)) return on_alloc<rm::LongAlloc>(call);
      return size == sizeof(rm::ShortAlloc) ? on_alloc<rm::ShortAlloc>(call) : call.forward();
    case rm::kHeap: return size >= sizeof(rm::Heap) ? on_heap(call) : call.forward();
    case rm::kFree: return size == sizeof(rm::Free) ? on_free(call) : call.forward();
    case rm::kDuplicate: return size == sizeof(rm::Duplicate) ? on_duplicate(call) : call.forward();
    case rm::kControl: return size == sizeof(rm::Control) ? on_control(call) : call.forward();
    default: return call.forward();
  }
}

}  // namespace

GPUSLICE_EXPORT int hook_ioctl(int fd, unsigned long request, ...) __asm__("ioctl");

int hook_ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  const Call call{fd, request, va_arg(rest, void*), __builtin_return_address(0)};
  va_end(rest);
  if (call.argument == nullptr) return call.forward();
  pin_if_registered(request, call.argument);
  return _IOC_TYPE(request) == rm::kIoctlType ? dispatch(call) : call.forward();
}

}  // namespace gpuslice::guest::nvidia
