// The test driver's libnvidia-ml.so.1.
#include <cstdlib>
#include <fstream>
#include <utility>

#include "card.h"
#include "devices/nvidia/nvml_api.h"
#include "machine.h"

#define API extern "C" __attribute__((visibility("default"))) nvmlReturn_t

using namespace test_driver;

namespace {

constexpr size_t kSetAside = 300 * kMiB;

const Gpu& gpu_of(nvmlDevice_t device) { return *reinterpret_cast<const Gpu*>(device); }

size_t free_on(nvmlDevice_t device) { return card::free_bytes(&gpu_of(device) - kGpus.data()); }

/// With TEST_DRIVER_MIG, the second GPU is cut into these.
constexpr std::array<Gpu, 2> kInstances{
    {{"MIG-00000000-0000-0000-0000-000000000001"}, {"MIG-00000000-0000-0000-0000-000000000002"}}};

/// The Xid in the file at TEST_DRIVER_XID is the first GPU's. It is lost for as long as that is 79.
unsigned current_xid() {
  unsigned xid = 0;
  if (const char* path = getenv("TEST_DRIVER_XID")) std::ifstream(path) >> xid;
  return xid;
}

nvmlDevice_t handle_of(const Gpu& gpu) { return reinterpret_cast<nvmlDevice_t>(const_cast<Gpu*>(&gpu)); }

template <class Matches>
nvmlReturn_t find(nvmlDevice_t* device, Matches matches) {
  for (const Gpu& gpu : kGpus) {
    if (!matches(gpu)) continue;
    *device = handle_of(gpu);
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

}  // namespace

API nvmlInit_v2() { return NVML_SUCCESS; }
API nvmlShutdown() { return NVML_SUCCESS; }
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

API nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* rates) {
  *rates = {100, 100};
  return NVML_SUCCESS;
}

API nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) { return nvmlDeviceGetIndex(device, minor); }

API nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  pci->domain = 0xabcd;
  return nvmlDeviceGetIndex(device, &pci->bus);
}

API nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* mode, unsigned* pending) {
  *mode = *pending = getenv("TEST_DRIVER_MIG") != nullptr && device == handle_of(kGpus[1]) ? 1 : 0;
  return NVML_SUCCESS;
}

API nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t, unsigned* count) {
  *count = 7;
  return NVML_SUCCESS;
}

API nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t, unsigned index, nvmlDevice_t* instance) {
  if (index >= kInstances.size()) return NVML_ERROR_NOT_FOUND;
  *instance = handle_of(kInstances[index]);
  return NVML_SUCCESS;
}

API nvmlEventSetCreate(nvmlEventSet_t* set) {
  static int only;
  *set = reinterpret_cast<nvmlEventSet_t>(&only);
  return NVML_SUCCESS;
}

API nvmlDeviceRegisterEvents(nvmlDevice_t, unsigned long long, nvmlEventSet_t) { return NVML_SUCCESS; }

API nvmlEventSetWait_v2(nvmlEventSet_t, nvmlEventData_t* event, unsigned) {
  static unsigned told = 0;
  const unsigned xid = current_xid();
  *event = {handle_of(kGpus[0]), nvmlEventTypeXidCriticalError, xid};
  return std::exchange(told, xid) != xid && xid != 0 ? NVML_SUCCESS : NVML_ERROR_TIMEOUT;
}

API nvmlDeviceGetFieldValues(nvmlDevice_t device, int, nvmlFieldValue_t* value) {
  value->nvmlReturn = NVML_SUCCESS;
  value->value.uiVal = NVML_GPU_RECOVERY_ACTION_NONE;
  return device == handle_of(kGpus[0]) && current_xid() == 79 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

API nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* infos) {
  const auto all = card::holders(&gpu_of(device) - kGpus.data());
  if (std::exchange(*count, static_cast<unsigned>(all.size())) < all.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (const auto& [pid, bytes] : all) *infos++ = {static_cast<unsigned>(pid), bytes};
  return NVML_SUCCESS;
}
