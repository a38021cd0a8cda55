// The stand-in for libamd_smi.so: only the slice's GPUs, at the slice's size. The types are those of amdsmi.h.
#include <algorithm>
#include <vector>

#include "guest/slice.h"
#include "guest/stand_in.h"

namespace gpuslice::guest::hsa {
namespace {

enum Status : int { kSuccess = 0, kNotSupported = 2, kNotPermitted = 10, kNotFound = 31 };
using Handle = void*;
/// The kinds of memory after the first two are the host's.
constexpr int kVisibleVram = 1;

struct VramUsage {
  uint32_t total_mib;
  uint32_t used_mib;
};

template <class... Args>
Status real(const char* name, Args... args) {
  auto* function = reinterpret_cast<Status (*)(Args...)>(real_symbol(GPUSLICE_REAL_AMDSMI, name));
  return function != nullptr ? function(args...) : kNotSupported;
}

/// Runs `body` with the slice and the GPU's index in it. What has no PCI address is a CPU.
template <class Body>
Status with_device(Handle processor, Body body) {
  uint64_t address = 0;
  if (real("amdsmi_get_gpu_device_bdf", processor, &address) != kSuccess) return kSuccess;
  const Slice* slice = gpuslice_slice_3();
  if (slice == nullptr) return kNotPermitted;
  for (size_t device = 0; device < slice->devices().size(); ++device) {
    if (is_masked(slice->devices()[device]) && slice->devices()[device].pci == address) return body(*slice, device);
  }
  return kNotFound;
}

Status processors(Handle socket, uint32_t* count, Handle* handles) noexcept {
  constexpr const char* kCall = "amdsmi_get_processor_handles";
  uint32_t all = 0;
  if (const Status failure = real(kCall, socket, count != nullptr ? &all : nullptr, Handle{})) return failure;
  return guarded(kNotPermitted, [&] {
    std::vector<Handle> found(all);
    real(kCall, socket, &all, found.data());
    std::erase_if(found, [](Handle each) { return with_device(each, [](auto&&...) { return kSuccess; }) != kSuccess; });
    if (handles != nullptr) found.resize(std::min<size_t>(*count, found.size()));
    if (handles != nullptr) std::ranges::copy(found, handles);
    *count = static_cast<uint32_t>(found.size());
    return kSuccess;
  });
}

/// Calls `resize` with the limit and what is used of it, if there is one.
template <class Resize>
Status under_limit(Status asked, Handle processor, Resize resize) noexcept {
  if (asked != kSuccess) return asked;
  return with_device(processor, [&](const Slice& slice, size_t device) {
    if (const auto limit = slice.limit(device)) resize(limit->count, (*limit - slice.available(device)).count);
    return kSuccess;
  });
}

Status memory_total(Handle processor, int kind, uint64_t* total) noexcept {
  return under_limit(real("amdsmi_get_gpu_memory_total", processor, kind, total), processor,
                     [&](uint64_t limit, uint64_t) {
                       if (kind <= kVisibleVram) *total = std::min(*total, limit);
                     });
}

Status memory_usage(Handle processor, int kind, uint64_t* usage) noexcept {
  return under_limit(real("amdsmi_get_gpu_memory_usage", processor, kind, usage), processor,
                     [&](uint64_t, uint64_t used) {
                       if (kind <= kVisibleVram) *usage = used;
                     });
}

Status vram_usage(Handle processor, VramUsage* usage) noexcept {
  return under_limit(real("amdsmi_get_gpu_vram_usage", processor, usage), processor,
                     [&](uint64_t limit, uint64_t used) {
                       *usage = {static_cast<uint32_t>(limit / kMiB), static_cast<uint32_t>(used / kMiB)};
                     });
}

}  // namespace

GPUSLICE_STAND_IN(amdsmi_get_processor_handles, &processors)
GPUSLICE_STAND_IN(amdsmi_get_gpu_memory_total, &memory_total)
GPUSLICE_STAND_IN(amdsmi_get_gpu_memory_usage, &memory_usage)
GPUSLICE_STAND_IN(amdsmi_get_gpu_vram_usage, &vram_usage)

}  // namespace gpuslice::guest::hsa
