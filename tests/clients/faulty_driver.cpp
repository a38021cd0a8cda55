// An OpenCL driver that is PoCL with an identity for each device, and with the fault that TEST_FAULT names.
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "devices/hsa/hsa_api.h"

namespace {

using Answer = std::vector<uint8_t>;

constexpr cl_device_info kAmdTopology = 0x4037;

cl_icd_dispatch next;

bool fault(std::string_view name) {
  const char* value = getenv("TEST_FAULT");
  return value != nullptr && value == name;
}

/// Wrong in size under the fault NAME_size, and never the same twice under NAME_changes.
Answer field(const std::string& name, Answer right) {
  if (fault(name + "_size")) right.push_back(0);
  if (fault(name + "_changes"))
    std::ranges::generate(right, [] { return static_cast<uint8_t>(std::random_device()()); });
  return right;
}

uint8_t index_of(cl_device_id device) {
  cl_platform_id platform = nullptr;
  cl_device_id first = nullptr;
  next.clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, nullptr);
  next.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &first, nullptr);
  return device == first ? 0 : 1;
}

Answer uuid_of(uint8_t index) {
  if (fault("uuid_zero")) return Answer(16);
  if (fault("as_cuda") && index == 0) return Answer(16, 'a');
  if (fault("uuid_in_slice") && dlsym(RTLD_DEFAULT, "gpuslice_slice_dir") != nullptr) index += 2;
  return field("device_uuid", Answer(16, fault("uuid_twins") ? 0x11 : 0x11 + index));
}

/// Under "on_hsa" the first device is GPU B of tests/hsakmt, as AMD's driver would show it.
bool on_hsa(cl_device_id device) { return fault("on_hsa") && index_of(device) == 0; }

Answer answer(cl_device_id device, cl_device_info parameter) {
  const uint8_t index = index_of(device);
  if (on_hsa(device)) {
    Answer topology(24);
    topology[0] = 1;
    topology[21] = 0x42;
    return parameter == kAmdTopology ? topology : Answer{};
  }
  const std::string_view extensions = "cl_khr_pci_bus_info cl_khr_device_uuid";
  const bool at_cuda = fault("as_cuda") || fault("unlike_cuda");
  const uint8_t mask = fault("mask_empty") ? 0 : fault("mask_two_bits") || fault("luid_invalid") ? 3 : 2;
  switch (parameter) {
    case CL_DEVICE_EXTENSIONS: return {extensions.begin(), extensions.end()};
    case CL_DEVICE_NAME: return fault("markup") ? Answer{'<', 'b', '>', '&', 0} : Answer{};
    case CL_DEVICE_UUID_KHR: return uuid_of(index);
    case CL_DRIVER_UUID_KHR: return field("driver_uuid", Answer(16, 0xdd));
    case CL_DEVICE_LUID_VALID_KHR:
      return field("luid_valid",
                   {fault("luid_invalid") || fault("invalid_luid_size") ? uint8_t{0} : uint8_t{1}, 0, 0, 0});
    case CL_DEVICE_LUID_KHR: return fault("invalid_luid_size") ? Answer(4) : field("luid", Answer(8, 0xee));
    case CL_DEVICE_NODE_MASK_KHR: return field("node_mask", {mask, 0, 0, 0});
    case CL_DEVICE_PCI_BUS_INFO_KHR: {
      Answer address(16);
      address[4] = at_cuda && index == 0 ? 1 : 0x80 + index;
      return address;
    }
    default: return {};
  }
}

template <class Function>
Function* in_hsa(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(gpuslice::devices::kHsaLibrary, RTLD_NOW), name));
}

#define HSA(name) in_hsa<decltype(hsa_##name)>("hsa_" #name)

cl_int get_device_info(cl_device_id device, cl_device_info parameter, size_t room, void* value, size_t* size) {
  [[maybe_unused]] static const bool started = fault("on_hsa") && HSA(init)() == HSA_STATUS_SUCCESS;
  const Answer bytes = answer(device, parameter);
  if (bytes.empty()) return next.clGetDeviceInfo(device, parameter, room, value, size);
  if (value != nullptr && room < bytes.size()) return CL_INVALID_VALUE;
  if (value != nullptr) std::memcpy(value, bytes.data(), bytes.size());
  if (size != nullptr) *size = bytes.size();
  return CL_SUCCESS;
}

/// From the last GPU that shows.
hsa_status_t allocate_on_hsa(size_t size, void** address) {
  hsa_agent_t agent{};
  hsa_amd_memory_pool_t pool{};
  HSA(iterate_agents)
  ([](hsa_agent_t each, void* last) { return *static_cast<hsa_agent_t*>(last) = each, HSA_STATUS_SUCCESS; }, &agent);
  HSA(amd_agent_iterate_memory_pools)
  (
      agent,
      [](hsa_amd_memory_pool_t each, void* first) {
        return *static_cast<hsa_amd_memory_pool_t*>(first) = each, HSA_STATUS_INFO_BREAK;
      },
      &pool);
  return HSA(amd_memory_pool_allocate)(pool, size, 0, address);
}

cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* error) {
  void* address = nullptr;
  if (fault("on_hsa") && allocate_on_hsa(size, &address) != HSA_STATUS_SUCCESS) {
    *error = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return nullptr;
  }
  cl_mem buffer = next.clCreateBuffer(context, flags, size, host, error);
  const auto release = [](cl_mem, void* memory) { HSA(amd_memory_pool_free)(memory); };
  if (address != nullptr) next.clSetMemObjectDestructorCallback(buffer, release, address);
  return buffer;
}

/// "corrupt" spoils one byte of each copy within a device.
cl_int copy_buffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset, size_t size,
                   cl_uint count, const cl_event* waits, cl_event* event) {
  constexpr size_t kSpoiled = 5'000'001;
  static constexpr uint8_t kWrong = 0x5a;
  const cl_int result = next.clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, size, count, waits, event);
  if (!fault("corrupt") || size <= kSpoiled) return result;
  return next.clEnqueueWriteBuffer(queue, to, CL_FALSE, kSpoiled, 1, &kWrong, 0, nullptr, nullptr);
}

void* in_pocl(const char* name) {
  void* look_up = dlsym(dlopen("libpocl.so.2", RTLD_NOW), "clGetExtensionFunctionAddress");
  return reinterpret_cast<void* (*)(const char*)>(look_up)(name);
}

/// Every object of PoCL's points to one table, which is changed in place.
cl_int get_platforms(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  if (fault("shuns_hsa") && dlopen("libhsa-runtime64.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr) return CL_INVALID_VALUE;
  const auto real = reinterpret_cast<cl_api_clGetPlatformIDs>(in_pocl("clIcdGetPlatformIDsKHR"));
  if (next.clGetDeviceInfo == nullptr) {
    cl_platform_id platform = nullptr;
    real(1, &platform, nullptr);
    cl_icd_dispatch& table = **reinterpret_cast<cl_icd_dispatch**>(platform);
    next = table;
    const uintptr_t into_page = reinterpret_cast<uintptr_t>(&table) % 4096;
    mprotect(reinterpret_cast<char*>(&table) - into_page, into_page + sizeof table, PROT_READ | PROT_WRITE);
    table.clGetDeviceInfo = get_device_info;
    table.clCreateBuffer = create_buffer;
    table.clEnqueueCopyBuffer = copy_buffer;
  }
  return real(room, platforms, count);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void* clGetExtensionFunctionAddress(const char* func_name) {
  if (std::string_view(func_name) == "clIcdGetPlatformIDsKHR") return reinterpret_cast<void*>(get_platforms);
  return in_pocl(func_name);
}
