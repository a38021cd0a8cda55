#include "guest/nvidia/cuda/context_handlers.h"

#include "guest/nvidia/cuda/managed.h"
#include "guest/nvidia/cuda/shared_memory.h"
#include "guest/nvidia/cuda/streams.h"
#include "guest/nvidia/swap/swap.h"

namespace gpuslice::guest::nvidia {
namespace {

/// By CUDA ordinal. The driver shows only the slice's devices, and keeps each primary context's handle.
constinit std::array<std::atomic<CUcontext>, kMaxDevices> primaries{};

struct Initialisation {
  std::mutex mutex;
  std::atomic<bool> done{false};
};

template <class Destroy>
CUresult destroy(CUcontext context, Destroy destroy_it) noexcept {
  return guarded(CUDA_ERROR_OUT_OF_MEMORY, [&] {
    CUresult result = CUDA_SUCCESS;
    Swap* swap = Swap::if_on();
    const auto no_moves = swap != nullptr ? swap->mover.hold_still() : std::unique_lock<std::timed_mutex>();
    const bool gone = Streams::get().destroy_context(context, [&] { return destroy_it(result) && context != nullptr; });
    if (!gone) return result;
    if (swap != nullptr) swap->lose_context(context);
    if (ManagedMemory* managed = ManagedMemory::if_used()) managed->forget_freed();
    if (SharedMemory* shared = SharedMemory::if_used()) shared->lose_context(context);
    return result;
  });
}

/// Driver 535's. Before it, the kernel module's requests have other layouts, and their memory would not be counted.
constexpr int kOldestCuda = 12020;

void require_known_driver(const Slice& slice) {
  int version = 0;
  driver.cuDriverGetVersion(&version);
  for (size_t device = 0; device < slice.devices().size() && version < kOldestCuda; ++device) {
    if (!slice.limit(device)) continue;
    throw Error(
        "this NVIDIA driver, for CUDA {}.{}, is older than driver 535, so the memory limit cannot be enforced; upgrade "
        "it",
        version / 1000, version % 1000 / 10);
  }
}

/// A client that cannot reach its daemon runs without MPS, and says nothing.
void require_mps_client() {
  int count = 0;
  int enabled = 0;
  driver.cuDeviceGetCount(&count);
  if (count != 0) driver.cuDeviceGetAttribute(&enabled, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 0);
  if (count != 0 && enabled == 0) {
    throw Error(
        "this process did not connect to the slice's MPS server, which has ended or is out of its reach, so it would "
        "not run concurrently; restart the slice");
  }
}

}  // namespace

CUresult explain_mps(CUresult result) noexcept {
  constexpr std::array<std::string_view, 5> kCauses{
      "the slice's MPS server cannot be reached, or takes no more clients; end one, or restart the slice",
      "the slice's MPS server has failed; restart the slice",
      "the slice's MPS server is recovering from another job's fault; restart the slice",
      "the slice's MPS server has as many clients as the device allows; end one, or leave out --concurrent",
      "the slice's MPS server has as many connections as the device allows; lower CUDA_DEVICE_MAX_CONNECTIONS"};
  static constinit Notice notice;
  const size_t cause = result - CUDA_ERROR_MPS_CONNECTION_FAILED;
  const Slice* slice = cause < kCauses.size() ? gpuslice_slice_3() : nullptr;
  if (slice != nullptr && slice->outermost().concurrent != 0) notice.once(kCauses.at(cause));
  return result;
}

// Which devices the driver shows is settled in guest/process/getenv_hook.cpp.
CUresult initialise(CUresult (*real)(unsigned), unsigned flags) noexcept {
  return guarded(CUDA_ERROR_NOT_PERMITTED, [&] {
    Initialisation& state = PerProcess<Initialisation>::get();
    if (state.done) return real(flags);
    Slice* slice = gpuslice_slice_3();
    if (slice == nullptr) return CUDA_ERROR_NOT_PERMITTED;
    require_known_driver(*slice);
    slice->launches_paced = true;

    const std::scoped_lock lock(state.mutex);
    const CUresult result = explain_mps(real(flags));
    if (result == CUDA_SUCCESS && slice->outermost().concurrent != 0) require_mps_client();
    if (result == CUDA_SUCCESS && slice->outermost().swappable != 0) PerProcess<Swap>::get();
    state.done = result == CUDA_SUCCESS;
    return result;
  });
}

bool accept_context(CUcontext context, CUdevice device) noexcept {
  return guarded(false, [&] {
    const Placement at = place(device);
    if (at.slice.limit(at.device) && !at.slice.ever_charged(at.device)) {
      throw Error(
          "this NVIDIA driver made a context without any allocation that gpuslice recognises, so the "
          "memory limit cannot be enforced; use a driver that gpuslice supports");
    }
    if (at.slice.outermost().concurrent != 0) require_mps_client();
    if (Swap* swap = Swap::if_on()) swap->adopt_context(context, device, at.device);
    return at.slice.pacer(at.device) != nullptr;
  });
}

CUresult retain_primary(CUresult (*real)(CUcontext*, CUdevice), CUcontext* context, CUdevice device) noexcept {
  const AllocatingAs for_context({.makes_context = true});
  if (const CUresult failure = real(context, device)) return explain_mps(failure);
  if (static_cast<size_t>(device) < primaries.size() && accept_context(*context, device)) {
    primaries[static_cast<size_t>(device)] = *context;
    return CUDA_SUCCESS;
  }
  driver.cuDevicePrimaryCtxRelease(device);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult release_primary(CUresult (*real)(CUdevice), CUdevice device) noexcept {
  if (static_cast<size_t>(device) >= primaries.size()) return real(device);
  return destroy(primaries[static_cast<size_t>(device)], [&](CUresult& result) {
    result = real(device);
    unsigned flags = 0;
    int active = 0;
    driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
    return active == 0;
  });
}

CUresult destroy_context(CUresult (*real)(CUcontext), CUcontext context) noexcept {
  return destroy(context, [&](CUresult& result) { return (result = real(context)) == CUDA_SUCCESS; });
}

CUresult destroy_context(CUresult (*real)(CUgreenCtx), CUgreenCtx green) noexcept {
  CUcontext context = nullptr;
  driver.cuCtxFromGreenCtx(&context, green);
  return destroy(context, [&](CUresult& result) { return (result = real(green)) == CUDA_SUCCESS; });
}

}  // namespace gpuslice::guest::nvidia
