// The Vulkan loader's layer: joins its chains, and turns calls.def into the functions that it finds.
#include <unistd.h>
#include <vulkan/vk_layer.h>

#include "guest/vulkan/handlers.h"

namespace gpuslice::guest::vulkan {
namespace {

struct Entry {
  const char* name;
  PFN_vkVoidFunction hook;
  bool of_device;
};
const std::array<Entry, kRows>& entries();

template <Row kRow, class Owner, class Handler, class Signature>
struct Hook;

template <Row kRow, class Owner, class Handler, class Result, class Handle, class... Args>
struct Hook<kRow, Owner, Handler, Result (*)(Handle, Args...)> {
  static Result call(Handle handle, Args... args) noexcept {
    const auto handled = [&] {
      Owner& owner = Objects<Owner>::of(handle);
      return Handler::call(owner, trace == nullptr ? real(owner) : &in_driver, handle, args...);
    };
    std::optional<TracedCall> traced;
    if (trace != nullptr) traced.emplace(*trace, entries()[kRow].name);
    if constexpr (std::is_void_v<Result>) {
      guarded(false, [&] { return handled(), true; });
    } else {
      const VkResult result = guarded(VK_ERROR_OUT_OF_HOST_MEMORY, handled);
      return traced ? traced->returns(result) : result;
    }
  }

  static Result in_driver(Handle handle, Args... args) {
    const TracedCall::InDriver timed(entries()[kRow].name);
    return real(Objects<Owner>::of(handle))(handle, args...);
  }

  static auto real(const Owner& owner) { return reinterpret_cast<Result (*)(Handle, Args...)>(owner.reals[kRow]); }
};

template <class Function>
PFN_vkVoidFunction untyped(Function function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

const std::array<Entry, kRows>& entries() {
  static const std::array<Entry, kRows> all{
#define INSTANCE(name, handler) Entry{#name, untyped(Hook<kRow_##name, Instance, handler, PFN_##name>::call), false},
#define DEVICE(name, handler) Entry{#name, untyped(Hook<kRow_##name, LogicalDevice, handler, PFN_##name>::call), true},
#include "guest/vulkan/calls.def"
#undef DEVICE
#undef INSTANCE
  };
  return all;
}

/// Where the loader says which layer is next. Each layer moves it on.
template <class Info>
auto next_link(const void* chain, VkStructureType type) {
  Info* info = in_chain<Info>(chain, type);
  while (info != nullptr && info->function != VK_LAYER_LINK_INFO) info = in_chain<Info>(info->pNext, type);
  if (info == nullptr) throw Error("the Vulkan loader has given gpuslice's layer no place in its chain");
  return std::exchange(info->u.pLayerInfo, info->u.pLayerInfo->pNext);
}

VkResult create_instance(const VkInstanceCreateInfo* given, const VkAllocationCallbacks* allocator,
                         VkInstance* made) noexcept {
  return guarded(VK_ERROR_INITIALIZATION_FAILED, [&] {
    Slice* slice = gpuslice_slice_3();
    if (slice == nullptr) return VK_ERROR_INITIALIZATION_FAILED;
    const PFN_vkGetInstanceProcAddr find =
        next_link<VkLayerInstanceCreateInfo>(given->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
            ->pfnNextGetInstanceProcAddr;
    // A device's UUID came with Vulkan 1.1.
    VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
    if (given->pApplicationInfo != nullptr) application = *given->pApplicationInfo;
    application.apiVersion = std::max(application.apiVersion, VK_API_VERSION_1_1);
    VkInstanceCreateInfo info = *given;
    info.pApplicationInfo = &application;

    const AllocatingAs through_layer({.in_vulkan_layer = true});
    if (const VkResult failure = GPUSLICE_VULKAN(find, nullptr, vkCreateInstance)(&info, allocator, made))
      return failure;
    auto instance = std::make_unique<Instance>(Instance{*slice, *made, find});
    for (size_t row = 0; row < kRows; ++row)
      instance->reals.at(row) = entries().at(row).of_device ? nullptr : find(*made, entries().at(row).name);
    Objects<Instance>::add(std::move(instance));
    return VK_SUCCESS;
  });
}

bool is_nvidias(const Instance& instance, VkPhysicalDevice physical) {
  constexpr uint32_t kNvidia = 0x10de;
  VkPhysicalDeviceProperties properties{};
  instance.queries.properties(physical, &properties);
  return properties.vendorID == kNvidia && access("/dev/nvidiactl", F_OK) == 0;  // Mesa has a driver for them too
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkDevice* made) noexcept {
  return guarded(VK_ERROR_INITIALIZATION_FAILED, [&] {
    const Instance& instance = Objects<Instance>::of(physical);
    Slice& slice = instance.slice;
    const std::optional<size_t> index = instance.place(physical);
    if (!index) throw Error("the program asked for a Vulkan device that is not in its slice");
    if (slice.outermost().concurrent != 0) throw Error("{}", kOnlyCuda);
    Pacer* pacer = slice.pacer(*index);
    if (pacer == nullptr) return VK_ERROR_INITIALIZATION_FAILED;
    const auto* link = next_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);

    const AllocatingAs through_layer({.makes_context = true, .in_vulkan_layer = true});
    if (const VkResult failure = GPUSLICE_VULKAN(link->pfnNextGetInstanceProcAddr, instance.handle, vkCreateDevice)(
            physical, info, allocator, made))
      return failure;
    auto device = std::make_unique<LogicalDevice>(slice, *index, *pacer, *made, link->pfnNextGetDeviceProcAddr);
    for (size_t row = 0; row < kRows; ++row)
      device->reals.at(row) = entries().at(row).of_device ? device->find(*made, entries().at(row).name) : nullptr;
    instance.queries.heaps(physical, &device->heaps);
    device->counted_at_ioctl = is_nvidias(instance, physical) && slice.ever_charged(*index);
    Objects<LogicalDevice>::add(std::move(device));
    return VK_SUCCESS;
  });
}

/// Our hook, if the table has one and so has the next layer.
PFN_vkVoidFunction hook_or(PFN_vkVoidFunction real, std::string_view name) {
  for (const Entry& entry : entries()) {
    if (real != nullptr && entry.name == name) return entry.hook;
  }
  return real;
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) noexcept {
  if (std::string_view(name) == "vkGetDeviceProcAddr") return untyped(find_for_device);
  return guarded<PFN_vkVoidFunction>(
      nullptr, [&] { return hook_or(Objects<LogicalDevice>::of(device).find(device, name), name); });
}

PFN_vkVoidFunction find_for_instance(VkInstance instance, const char* name) noexcept {
  const std::string_view wanted = name;
  if (wanted == "vkGetInstanceProcAddr") return untyped(find_for_instance);
  if (wanted == "vkGetDeviceProcAddr") return untyped(find_for_device);
  if (wanted == "vkCreateInstance") return untyped(create_instance);
  if (wanted == "vkCreateDevice") return untyped(create_device);
  if (instance == nullptr) return nullptr;
  return guarded<PFN_vkVoidFunction>(
      nullptr, [&] { return hook_or(Objects<Instance>::of(instance).find(instance, name), name); });
}

}  // namespace
}  // namespace gpuslice::guest::vulkan

GPUSLICE_HOOK(VkResult, vkNegotiateLoaderLayerInterfaceVersion, VkNegotiateLayerInterface* interface) {
  constexpr uint32_t kVersion = 2;
  if (interface->loaderLayerInterfaceVersion < kVersion) return VK_ERROR_INITIALIZATION_FAILED;
  interface->loaderLayerInterfaceVersion = kVersion;
  interface->pfnGetInstanceProcAddr = gpuslice::guest::vulkan::find_for_instance;
  interface->pfnGetDeviceProcAddr = gpuslice::guest::vulkan::find_for_device;
  interface->pfnGetPhysicalDeviceProcAddr = nullptr;
  return VK_SUCCESS;
}
