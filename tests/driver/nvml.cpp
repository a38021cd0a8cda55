// The test driver's libnvidia-ml.so.1.
#include "card.h"
#include "devices/nvidia/nvml_api.h"
#include "machine.h"

#define API extern "C" __attribute__((visibility("default"))) nvmlReturn_t

using namespace test_driver;

namespace {

constexpr size_t kSetAside = 300 * kMiB;

const Gpu& gpu_of(nvmlDevice_t device) { return *reinterpret_cast<const Gpu*>(device); }

size_t free_on(nvmlDevice_t device) { return card::free_bytes(&gpu_of(device) - kGpus.data()); }

template <class Matches>
nvmlReturn_t find(nvmlDevice_t* device, Matches matches) {
  for (const Gpu& gpu : kGpus) {
    if (!matches(gpu)) continue;
    *device = reinterpret_cast<nvmlDevice_t>(const_cast<Gpu*>(&gpu));
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

}  // namespace

API nvmlInit_v2() { return NVML_SUCCESS; }
API nvmlInitWithFlags(unsigned) { return NVML_SUCCESS; }

API nvmlDeviceGetCount_v2(unsigned* count) {
  *count = kGpus.size();
  return NVML_SUCCESS;
}

API nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return find(device, [&](const Gpu& gpu) { return &gpu - kGpus.data() == index; });
}

API nvmlDeviceGetHandleByUUID(const char* id, nvmlDevice_t* device) {
  return find(device, [&](const Gpu& gpu) { return gpu.id == id; });
}

API nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
  return find(device, [&](const Gpu& gpu) { return std::string_view(gpu.bus_id) == id; });
}

API nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  *index = static_cast<unsigned>(&gpu_of(device) - kGpus.data());
  return NVML_SUCCESS;
}

API nvmlDeviceGetUUID(nvmlDevice_t device, char* id, unsigned size) {
  id[gpu_of(device).id.copy(id, size - 1)] = '\0';
  return NVML_SUCCESS;
}

API nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  *memory = {.total = gpu_of(device).total + kSetAside, .free = free_on(device)};
  memory->used = memory->total - memory->free;
  return NVML_SUCCESS;
}

API nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  *memory = {.version = memory->version,
             .total = gpu_of(device).total + kSetAside,
             .reserved = kSetAside,
             .free = free_on(device)};
  memory->used = gpu_of(device).total - memory->free;
  return NVML_SUCCESS;
}
