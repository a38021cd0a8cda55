#include "devices/gauge.h"

#include <fstream>
#include <utility>

#include "devices/pci.h"

#define NVML(name) GPUSLICE_FIND(*nvml_, name)

namespace gpuslice::devices {

Bytes MemoryGauge::operator()(const Device& device) {
  if (is_masked(device)) {
    const PciAddress place{device.pci >> 16U, device.pci & 0xffffU};
    Bytes used;
    std::ifstream(fmt::format("/sys/bus/pci/devices/{}/mem_info_vram_used", to_string(place))) >> used.count;
    return used;
  }
  if ((device.apis & kCuda) == 0) return {};
  nvmlDevice_t handle = nullptr;
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  const bool known = start() && NVML(nvmlDeviceGetHandleByUUID)(device.id().c_str(), &handle) == NVML_SUCCESS &&
                     NVML(nvmlDeviceGetMemoryInfo_v2)(handle, &memory) == NVML_SUCCESS;
  return {known ? memory.used : 0};
}

Bytes MemoryGauge::of_process(const Device& device, pid_t pid) {
  constexpr unsigned kMostProcesses = 1024;
  std::vector<nvmlProcessInfo_t> processes(kMostProcesses);
  unsigned count = kMostProcesses;
  nvmlDevice_t handle = nullptr;
  if (!start() || NVML(nvmlDeviceGetHandleByUUID)(device.id().c_str(), &handle) != NVML_SUCCESS ||
      NVML(nvmlDeviceGetComputeRunningProcesses_v3)(handle, &count, processes.data()) != NVML_SUCCESS)
    return {};
  for (const nvmlProcessInfo_t& process : std::span(processes).first(count)) {
    if (static_cast<pid_t>(process.pid) == pid && process.usedGpuMemory <= device.total.count)
      return {process.usedGpuMemory};
  }
  return {};
}

bool MemoryGauge::start() {
  if (!nvml_ && nvml_.emplace("libnvidia-ml.so.1") && NVML(nvmlInit_v2)() == NVML_SUCCESS)
    shut_down_ = NVML(nvmlShutdown);
  return shut_down_ != nullptr;
}

void MemoryGauge::rest() {
  if (shut_down_ != nullptr) std::exchange(shut_down_, nullptr)();
  nvml_.reset();
}

}  // namespace gpuslice::devices
