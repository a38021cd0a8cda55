// A libamd_smi.so for the three GPUs of tests/hsakmt, all on one socket. A handle is a GPU's node number.
#include <algorithm>
#include <cstdint>

#define API extern "C" __attribute__((visibility("default"))) int

API amdsmi_get_processor_handles(void* /*socket*/, uint32_t* count, uintptr_t* handles) {
  *count = handles != nullptr ? std::min(*count, 3U) : 3;
  for (uint32_t i = 0; handles != nullptr && i < *count; ++i) handles[i] = i + 1;
  return 0;
}

API amdsmi_get_gpu_device_bdf(uintptr_t node, uint64_t* address) {
  *address = (0x40 + node) << 8U;
  return 0;
}

API amdsmi_get_gpu_memory_total(uintptr_t /*node*/, int /*kind*/, uint64_t* total) {
  *total = uint64_t{8} << 30U;
  return 0;
}
