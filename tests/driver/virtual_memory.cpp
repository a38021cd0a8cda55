// The test driver's virtual memory management. Touching an address that maps nothing is a segfault.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

using namespace test_driver;

namespace {

struct Physical {
  int fd;
  module::Handle object;
  CUmemAllocationHandleType shareable;

  Physical(int file, module::Handle handle, CUmemAllocationHandleType types)
      : fd(file), object(handle), shareable(types) {}
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical() {
    close(fd);
    if (object != 0) module::free(object);
  }
};

struct View {
  size_t size;
  std::shared_ptr<Physical> memory;
};

struct Tables {
  CUmemGenericAllocationHandle next = 1;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<Physical>> handles;
  std::map<CUdeviceptr, View> views;
};

Tables& tables() {
  static auto* const state = new Tables;
  return *state;
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

const View* view_at(CUdeviceptr address) {
  auto entry = tables().views.upper_bound(address);
  if (entry == tables().views.begin()) return nullptr;
  --entry;
  return address - entry->first < entry->second.size ? &entry->second : nullptr;
}

CUresult hand_out(CUmemGenericAllocationHandle* handle, std::shared_ptr<Physical> memory) {
  tables().handles[*handle = tables().next++] = std::move(memory);
  return CUDA_SUCCESS;
}

}  // namespace

bool test_driver::is_mapped(CUdeviceptr address) { return view_at(address) != nullptr; }

API cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t, CUdeviceptr, unsigned long long) {
  void* range = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *address = reinterpret_cast<CUdeviceptr>(range);
  return range != MAP_FAILED ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

API cuMemAddressFree(CUdeviceptr address, size_t size) {
  const auto held = lock();
  require(view_at(address) == nullptr, "a range was freed while it was mapped");
  munmap(pointer(address), size);
  return CUDA_SUCCESS;
}

API cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                unsigned long long) {
  const auto held = lock();
  const bool on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
  const module::Handle device = devices().at(on_host ? 0 : properties->location.id).object;
  const module::Handle original = module::allocate(device, size, on_host);
  if (original == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  // Only a duplicate keeps it alive.
  const module::Handle object = module::duplicate(device, original);
  module::free(original);
  const int fd = memfd_create("device", MFD_CLOEXEC);
  require(ftruncate(fd, static_cast<off_t>(size)) == 0, "out of descriptors");
  return hand_out(handle, std::make_shared<Physical>(fd, object, properties->requestedHandleTypes));
}

API cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto held = lock();
  require(tables().handles.erase(handle) == 1, "an unknown handle was released");
  return CUDA_SUCCESS;
}

API cuMemMap(CUdeviceptr address, size_t size, size_t, CUmemGenericAllocationHandle handle, unsigned long long) {
  const auto held = lock();
  require(tables().handles.contains(handle) && view_at(address) == nullptr, "a bad handle or address was mapped");
  const View& view = tables().views[address] = {size, tables().handles.at(handle)};
  return mmap(pointer(address), size, PROT_NONE, MAP_SHARED | MAP_FIXED, view.memory->fd, 0) != MAP_FAILED
             ? CUDA_SUCCESS
             : CUDA_ERROR_OUT_OF_MEMORY;
}

API cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access, size_t count) {
  const auto held = lock();
  if (view_at(address) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  mprotect(pointer(address), size, access[count - 1].flags);  // the flags have mprotect's values
  return CUDA_SUCCESS;
}

API cuMemUnmap(CUdeviceptr address, size_t size) {
  const auto held = lock();
  auto& views = tables().views;
  require(views.contains(address), "a range that maps nothing was unmapped");
  views.erase(views.find(address), views.lower_bound(address + size));
  return mmap(pointer(address), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) !=
                 MAP_FAILED
             ? CUDA_SUCCESS
             : CUDA_ERROR_OUT_OF_MEMORY;
}

API cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  const auto held = lock();
  const View* view = view_at(reinterpret_cast<CUdeviceptr>(address));
  return view != nullptr ? hand_out(handle, view->memory) : CUDA_ERROR_INVALID_VALUE;
}

API cuMemExportToShareableHandle(void* fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                 unsigned long long) {
  const auto held = lock();
  const Physical& memory = *tables().handles.at(handle);
  if ((memory.shareable & type) == 0) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(fd) = fcntl(memory.fd, F_DUPFD_CLOEXEC, 0);
  return CUDA_SUCCESS;
}

API cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* fd, CUmemAllocationHandleType type) {
  const auto held = lock();
  const int own = fcntl(static_cast<int>(reinterpret_cast<intptr_t>(fd)), F_DUPFD_CLOEXEC, 0);
  return hand_out(handle, std::make_shared<Physical>(own, 0, type));
}

API cuMemGetHandleForAddressRange(void*, CUdeviceptr address, size_t, CUmemRangeHandleType, unsigned long long) {
  const auto held = lock();
  return view_at(address) != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

API cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  const auto held = lock();
  if (!tables().handles.contains(handle)) return CUDA_ERROR_INVALID_VALUE;
  *properties = {CU_MEM_ALLOCATION_TYPE_PINNED, tables().handles.at(handle)->shareable};
  properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  return CUDA_SUCCESS;
}

// A checkpoint frees device memory behind the program's back, and a restore allocates it again.
API cuCheckpointProcessCheckpoint(int, CUcheckpointCheckpointArgs*) {
  const auto held = lock();
  for (const auto& [handle, memory] : tables().handles) module::free(std::exchange(memory->object, 0));
  return CUDA_SUCCESS;
}

API cuCheckpointProcessRestore(int, CUcheckpointRestoreArgs*) {
  const auto held = lock();
  for (const auto& [handle, memory] : tables().handles) {
    memory->object = module::allocate(devices().at(0).object, lseek(memory->fd, 0, SEEK_END));
    if (memory->object == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  return CUDA_SUCCESS;
}

// The driver's own IPC does not work on such memory.
API cuIpcGetMemHandle(CUipcMemHandle*, CUdeviceptr) { return CUDA_ERROR_INVALID_VALUE; }
API cuIpcOpenMemHandle_v2(CUdeviceptr*, CUipcMemHandle, unsigned) { return CUDA_ERROR_INVALID_VALUE; }
API cuIpcCloseMemHandle(CUdeviceptr) { return CUDA_ERROR_INVALID_VALUE; }
