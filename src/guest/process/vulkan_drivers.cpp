#include "guest/process/vulkan_drivers.h"

#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include "base/text.h"
#include "guest/process/slice_paths.h"
#include "guest/slice.h"

namespace gpuslice::guest {
namespace {

constexpr size_t kMostDrivers = 32;

using Negotiate = VkResult (*)(uint32_t* version);
constexpr std::string_view kNegotiate = "vk_icdNegotiateLoaderICDInterfaceVersion";

/// A driver that is unloaded and loaded again keeps its slot.
struct Slot {
  std::atomic<uint64_t> path_hash;
  std::atomic<PFN_vkGetInstanceProcAddr> find;
  std::atomic<Negotiate> negotiate;
};
constinit std::array<Slot, kMostDrivers> slots{};

template <size_t kSlot>
VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator, VkInstance* made) {
  if (!gpuslice_allocation_3()->in_vulkan_layer) {
    static constinit Notice notice;
    notice.once(
        "the Vulkan loader has not loaded gpuslice's layer, so the slice's limits cannot be enforced; let it load "
        "implicit layers (see VK_LOADER_LAYERS_DISABLE), or restart the slice");
    return VK_ERROR_INCOMPATIBLE_DRIVER;
  }
  return reinterpret_cast<PFN_vkCreateInstance>(slots[kSlot].find.load()(nullptr, "vkCreateInstance"))(info, allocator,
                                                                                                       made);
}

template <size_t kSlot>
VkResult negotiate(uint32_t* version) {
  const AllocatingAs starting({.starts_vulkan_driver = true});
  return slots[kSlot].negotiate.load()(version);
}

template <size_t kSlot>
PFN_vkVoidFunction find(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction real = slots[kSlot].find.load()(instance, name);
  if (real != nullptr && name == kNegotiate) {
    slots[kSlot].negotiate = reinterpret_cast<Negotiate>(real);
    return reinterpret_cast<PFN_vkVoidFunction>(negotiate<kSlot>);
  }
  const bool guarded = real != nullptr && std::string_view(name) == "vkCreateInstance";
  return guarded ? reinterpret_cast<PFN_vkVoidFunction>(create_instance<kSlot>) : real;
}

template <size_t... kSlots>
constexpr auto guards(std::index_sequence<kSlots...> /*all*/) {
  return std::array{std::pair(&find<kSlots>, &negotiate<kSlots>)...};
}

}  // namespace

void* guard_vulkan_driver(std::string_view name, void* entry_point) noexcept {
  Dl_info driver{};
  if (entry_point == nullptr || slice_paths() == nullptr || dladdr(entry_point, &driver) == 0) return entry_point;
  return guarded<void*>(nullptr, [&] {
    if (Slice* slice = gpuslice_slice_3()) slice->vulkan_guarded = true;
    if (name != "vk_icdGetInstanceProcAddr" && name != kNegotiate) return entry_point;
    const uint64_t hash = stable_hash(driver.dli_fname) | 1U;
    for (size_t i = 0; i < kMostDrivers; ++i) {
      uint64_t owner = 0;
      if (!slots.at(i).path_hash.compare_exchange_strong(owner, hash) && owner != hash) continue;
      const auto ours = guards(std::make_index_sequence<kMostDrivers>()).at(i);
      if (name == kNegotiate) {
        slots.at(i).negotiate = reinterpret_cast<Negotiate>(entry_point);
        return reinterpret_cast<void*>(ours.second);
      }
      slots.at(i).find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry_point);
      return reinterpret_cast<void*>(ours.first);
    }
    throw Error("leaving out {}: a slice can have {} Vulkan drivers", driver.dli_fname, kMostDrivers);
  });
}

}  // namespace gpuslice::guest
