// The stand-in libnvidia-ml.so.1: only the slice's devices, at the slice's size, with its processes.
#include <algorithm>
#include <vector>

#include "devices/nvidia/nvml_api.h"
#include "guest/slice.h"
#include "guest/stand_in.h"

namespace gpuslice::guest::nvidia {
namespace {

template <class Function, class... Args>
nvmlReturn_t call_real(const char* name, Args... args) {
  auto* function = reinterpret_cast<Function*>(real_symbol(GPUSLICE_REAL_NVML, name));
  return function != nullptr ? function(args...) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

#define REAL(name, ...) call_real<decltype(::name)>(#name, __VA_ARGS__)

/// Runs `body` with the slice and its NVIDIA devices, which NVML's indices count.
template <class Body>
nvmlReturn_t with_slice(Body body) noexcept {
  return guarded(NVML_ERROR_MEMORY, [&] {
    const Slice* slice = gpuslice_slice_3();
    return slice != nullptr ? body(*slice, visible_to(kCuda, slice->devices(), nullptr)) : NVML_ERROR_NO_PERMISSION;
  });
}

/// Runs `body` with the slice, the device's index in it, and its NVML index.
template <class Body>
nvmlReturn_t with_device(nvmlDevice_t handle, Body body) noexcept {
  std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> id{};
  if (const nvmlReturn_t failure = REAL(nvmlDeviceGetUUID, handle, id.data(), unsigned{id.size()})) return failure;
  return with_slice([&](const Slice& slice, const std::vector<size_t>& gpus) {
    for (unsigned index = 0; index < gpus.size(); ++index) {
      if (slice.devices()[gpus[index]].id() == id.data()) return body(slice, gpus[index], index);
    }
    return NVML_ERROR_NOT_FOUND;
  });
}

nvmlReturn_t get_count(unsigned* count) noexcept {
  if (const nvmlReturn_t failure = REAL(nvmlDeviceGetCount_v2, count)) return failure;
  return with_slice([&](const Slice&, const std::vector<size_t>& gpus) {
    *count = static_cast<unsigned>(gpus.size());
    return NVML_SUCCESS;
  });
}

nvmlReturn_t handle_by_index(unsigned index, nvmlDevice_t* handle) noexcept {
  return with_slice([&](const Slice& slice, const std::vector<size_t>& gpus) {
    if (index >= gpus.size()) return NVML_ERROR_INVALID_ARGUMENT;
    return REAL(nvmlDeviceGetHandleByUUID, slice.devices()[gpus[index]].id().c_str(), handle);
  });
}

nvmlReturn_t only_ours(nvmlReturn_t found, const nvmlDevice_t* handle) noexcept {
  if (found != NVML_SUCCESS) return found;
  return with_device(*handle, [](const Slice&, size_t, unsigned) { return NVML_SUCCESS; });
}

#define HANDLE_BY(name, Key) \
  GPUSLICE_STAND_IN(         \
      name, +[](Key key, nvmlDevice_t* handle) noexcept { return only_ours(REAL(name, key, handle), handle); })

nvmlReturn_t get_index(nvmlDevice_t handle, unsigned* index) noexcept {
  if (const nvmlReturn_t failure = REAL(nvmlDeviceGetIndex, handle, index)) return failure;
  return with_device(handle, [&](const Slice&, size_t, unsigned ours) {
    *index = ours;
    return NVML_SUCCESS;
  });
}

template <class Memory>
nvmlReturn_t resize(nvmlReturn_t asked, nvmlDevice_t handle, Memory* memory) noexcept {
  if (asked != NVML_SUCCESS) return asked;
  return with_device(handle, [&](const Slice& slice, size_t device, unsigned) {
    if (const auto limit = slice.limit(device)) {
      memory->total = limit->count;
      if (slice.outermost().swappable != 0) memory->free = limit->count;  // others make room
      memory->free = std::min<uint64_t>(memory->free, slice.available(device).count);
      memory->used = (*limit - Bytes{memory->free}).count;
      if constexpr (requires { memory->reserved; }) memory->reserved = 0;
    }
    return NVML_SUCCESS;
  });
}

#define MEMORY_INFO(name, Memory)                                  \
  GPUSLICE_STAND_IN(                                               \
      name, +[](nvmlDevice_t handle, Memory* memory) noexcept {    \
        return resize(REAL(name, handle, memory), handle, memory); \
      })

nvmlReturn_t utilisation(nvmlDevice_t handle, nvmlUtilization_t* rates) noexcept {
  if (const nvmlReturn_t failure = REAL(nvmlDeviceGetUtilizationRates, handle, rates)) return failure;
  return with_device(handle, [&](const Slice& slice, size_t device, unsigned) {
    const auto own = static_cast<unsigned>(100 * slice.recent_use(device));
    *rates = {own, std::min(rates->memory, own)};
    return NVML_SUCCESS;
  });
}

/// From the ledger, whose PIDs are those that the slice's processes know themselves by.
template <class Info>
nvmlReturn_t running_processes(nvmlDevice_t handle, unsigned* count, Info* infos) noexcept {
  if (count == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  return with_device(handle, [&](const Slice& slice, size_t device, unsigned) {
    std::vector<ProcessUse> processes(Ledger::kMaxAccounts);
    processes.resize(slice.processes(device, processes));
    const unsigned room = std::exchange(*count, static_cast<unsigned>(processes.size()));
    if (room < processes.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (infos == nullptr) return processes.empty() ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
    for (size_t i = 0; i < processes.size(); ++i) {
      infos[i].pid = static_cast<unsigned>(processes[i].pid);
      infos[i].usedGpuMemory = processes[i].used.count;
      if constexpr (requires { infos->gpuInstanceId; })
        infos[i].gpuInstanceId = infos[i].computeInstanceId = UINT32_MAX;
    }
    return NVML_SUCCESS;
  });
}

}  // namespace

GPUSLICE_STAND_IN(nvmlDeviceGetCount, &get_count)
GPUSLICE_STAND_IN(nvmlDeviceGetCount_v2, &get_count)
GPUSLICE_STAND_IN(nvmlDeviceGetHandleByIndex, &handle_by_index)
GPUSLICE_STAND_IN(nvmlDeviceGetHandleByIndex_v2, &handle_by_index)
GPUSLICE_STAND_IN(nvmlDeviceGetIndex, &get_index)
GPUSLICE_STAND_IN(nvmlDeviceGetUtilizationRates, &utilisation)
HANDLE_BY(nvmlDeviceGetHandleByPciBusId, const char*)
HANDLE_BY(nvmlDeviceGetHandleByPciBusId_v2, const char*)
HANDLE_BY(nvmlDeviceGetHandleBySerial, const char*)
HANDLE_BY(nvmlDeviceGetHandleByUUID, const char*)
HANDLE_BY(nvmlDeviceGetHandleByUUIDV, const nvmlUUID_t*)
MEMORY_INFO(nvmlDeviceGetMemoryInfo, nvmlMemory_t)
MEMORY_INFO(nvmlDeviceGetMemoryInfo_v2, nvmlMemory_v2_t)
GPUSLICE_STAND_IN(nvmlDeviceGetComputeRunningProcesses, &running_processes<nvmlProcessInfo_v1_t>)
GPUSLICE_STAND_IN(nvmlDeviceGetComputeRunningProcesses_v2, &running_processes<nvmlProcessInfo_v2_t>)
GPUSLICE_STAND_IN(nvmlDeviceGetComputeRunningProcesses_v3, &running_processes<nvmlProcessInfo_t>)

}  // namespace gpuslice::guest::nvidia
