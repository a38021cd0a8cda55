#include "devices/gauge.h"

#include <fstream>
#include <utility>

#include "devices/nvidia/nvml_api.h"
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
  if (!nvml_) started_ = nvml_.emplace("libnvidia-ml.so.1") && NVML(nvmlInit_v2)() == NVML_SUCCESS;
  nvmlDevice_t handle = nullptr;
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  const bool known = started_ && NVML(nvmlDeviceGetHandleByUUID)(device.id().c_str(), &handle) == NVML_SUCCESS &&
                     NVML(nvmlDeviceGetMemoryInfo_v2)(handle, &memory) == NVML_SUCCESS;
  return {known ? memory.used : 0};
}

void MemoryGauge::rest() {
  if (std::exchange(started_, false)) NVML(nvmlShutdown)();
  nvml_.reset();
}

}  // namespace gpuslice::devices
