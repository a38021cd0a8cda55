// The test driver's memory. Addresses are only names; nothing lies behind them.
#include "state.h"

using namespace test_driver;

namespace {

struct Block {
  module::Handle handle = 0;
  size_t size = 0;
};

struct Memory {
  CUdeviceptr next_address = CUdeviceptr{1} << 40;
  std::map<CUdeviceptr, Block> blocks;
  /// Freed stream-ordered memory, kept until a trim.
  std::multimap<size_t, module::Handle> pool;
};

Memory& memory() {
  static auto* const state = new Memory;
  return *state;
}

size_t in_pages(size_t size) { return (size + 2 * kMiB - 1) / (2 * kMiB) * 2 * kMiB; }

CUresult hand_out(CUdeviceptr* address, Block block) {
  *address = memory().next_address += CUdeviceptr{1} << 20;
  memory().blocks[*address] = block;
  return CUDA_SUCCESS;
}

CUresult allocate(CUdeviceptr* address, size_t size, module::Handle parent, bool on_host = false) {
  const auto held = lock();
  const module::Handle handle = module::allocate(parent, in_pages(size), on_host);
  return handle != 0 ? hand_out(address, {handle, in_pages(size)}) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult release(CUdeviceptr address, bool to_pool) {
  const auto held = lock();
  const auto node = memory().blocks.extract(address);
  if (node.empty()) return CUDA_ERROR_INVALID_VALUE;
  if (node.mapped().handle == 0) return CUDA_SUCCESS;
  if (to_pool) {
    memory().pool.emplace(node.mapped().size, node.mapped().handle);
  } else {
    module::free(node.mapped().handle);
  }
  return CUDA_SUCCESS;
}

}  // namespace

struct CUmemPoolHandle_st {
  bool managed = false;
};

API cuMemAlloc_v2(CUdeviceptr* address, size_t size) { return allocate(address, size, current()->group); }

API cuMemAllocManaged(CUdeviceptr* address, size_t, unsigned) {
  const auto held = lock();
  return hand_out(address, {});
}

API cuMemFree_v2(CUdeviceptr address) {
  cuCtxSynchronize();
  return release(address, false);
}

API cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = *total = kGpus[devices().at(current()->device).gpu].total;
  return CUDA_SUCCESS;
}

API cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream) {
  const auto held = lock();
  const auto kept = memory().pool.extract(in_pages(size));
  if (!kept.empty()) return hand_out(address, {kept.mapped(), kept.key()});
  return allocate(address, size, devices().at(current()->device).object);
}

API cuMemFreeAsync(CUdeviceptr address, CUstream) { return release(address, true); }

API cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice) {
  static CUmemPoolHandle_st only;
  *pool = &only;
  return CUDA_SUCCESS;
}

API cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  *pool = new CUmemPoolHandle_st{properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED};
  return CUDA_SUCCESS;
}

API cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  return pool->managed ? cuMemAllocManaged(address, size, 0) : cuMemAllocAsync(address, size, stream);
}

API cuMemPoolTrimTo(CUmemoryPool, size_t) {
  const auto held = lock();
  for (const auto& [size, handle] : std::exchange(memory().pool, {})) module::free(handle);
  return CUDA_SUCCESS;
}

API cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                unsigned long long) {
  const auto held = lock();
  const bool on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
  const module::Handle device = devices().at(on_host ? 0 : properties->location.id).object;
  const CUresult result = allocate(handle, size, device, on_host);
  if (result != CUDA_SUCCESS) return result;
  // Only a duplicate keeps it alive.
  module::Handle& object = memory().blocks[*handle].handle;
  module::free(std::exchange(object, module::duplicate(device, object)));
  return CUDA_SUCCESS;
}

API cuMemRelease(CUmemGenericAllocationHandle handle) { return release(handle, false); }

API cuMemHostRegister_v2(void*, size_t, unsigned) { return CUDA_SUCCESS; }

API cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* host, unsigned) {
  *address = reinterpret_cast<CUdeviceptr>(host);
  return CUDA_SUCCESS;
}

API cuMemcpyDtoH_v2(void* host, CUdeviceptr, size_t size) {
  std::memset(host, 0, size);
  return cuCtxSynchronize();
}
