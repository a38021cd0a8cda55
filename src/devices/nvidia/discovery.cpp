#include "devices/gauge.h"
#include "devices/inventory.h"
#include "devices/nvidia/driver.h"

namespace gpuslice::devices {

void check_cuda(const Library& cuda, CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  GPUSLICE_FIND(cuda, cuGetErrorString)(result, &text);
  throw Error("NVIDIA's driver failed to {}: {} ({})", doing, text != nullptr ? text : "unknown error",
              static_cast<int>(result));
}

std::vector<CudaDevice> cuda_census(const Library& cuda) {
  const auto check = [&](CUresult result, std::string_view doing) { check_cuda(cuda, result, doing); };
  const CUresult started = GPUSLICE_FIND(cuda, cuInit)(0);
  if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) return {};
  check(started, "start");

  int count = 0;
  check(GPUSLICE_FIND(cuda, cuDeviceGetCount)(&count), "count devices");
  std::vector<CudaDevice> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice handle = 0;
    CUuuid uuid{};
    size_t total = 0;
    std::array<char, 256> name{};
    check(GPUSLICE_FIND(cuda, cuDeviceGet)(&handle, ordinal), "open a device");
    check(GPUSLICE_FIND(cuda, cuDeviceGetUuid)(&uuid, handle), "identify a device");
    check(GPUSLICE_FIND(cuda, cuDeviceTotalMem_v2)(&total, handle), "size a device");
    check(GPUSLICE_FIND(cuda, cuDeviceGetName)(name.data(), name.size() - 1, handle), "name a device");
    found.push_back({handle, {.uuid = Uuid::from_bytes(&uuid), .total = {total}, .apis = kCuda}});
    found.back().device.set_name(name.data());
  }
  return found;
}

void add_nvidia_devices(Inventory& inventory) {
  const Library cuda("libcuda.so.1");
  if (!cuda) return;
  inventory.cuda_library = cuda.path();
  const Library nvml("libnvidia-ml.so.1");
  if (nvml) inventory.nvml_library = nvml.path();

  MemoryGauge gauge;
  for (const CudaDevice& each : cuda_census(cuda)) inventory.add(each.device, gauge(each.device));
}

}  // namespace gpuslice::devices
