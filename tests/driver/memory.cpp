// The test driver's memory. A device address is an address in the process.
#include <sys/mman.h>

#include "card.h"
#include "state.h"

using namespace test_driver;

namespace {

struct Block {
  module::Handle handle = 0;
  size_t size = 0;
};

struct Memory {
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
  *address = reinterpret_cast<CUdeviceptr>(
      mmap(nullptr, block.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  memory().blocks[*address] = block;
  return CUDA_SUCCESS;
}

CUresult allocate(CUdeviceptr* address, size_t size, module::Handle parent) {
  const auto held = lock();
  const module::Handle handle = module::allocate(parent, in_pages(size));
  return handle != 0 ? hand_out(address, {handle, in_pages(size)}) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult release(CUdeviceptr address, bool to_pool) {
  const auto held = lock();
  const auto node = memory().blocks.extract(address);
  if (node.empty()) return CUDA_ERROR_INVALID_VALUE;
  munmap(reinterpret_cast<void*>(address), node.mapped().size);
  if (node.mapped().handle == 0) return CUDA_SUCCESS;
  if (to_pool) {
    memory().pool.emplace(node.mapped().size, node.mapped().handle);
  } else {
    module::free(node.mapped().handle);
  }
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t size, CUstream stream) {
  constexpr size_t kBytesPerNanosecond = 20;
  return submit(stream, {.length = std::chrono::nanoseconds(size / kBytesPerNanosecond),
                         .finish = [=] { std::memcpy(to, from, size); },
                         .yields = true});
}

}  // namespace

struct CUmemPoolHandle_st {
  bool managed = false;
};

API cuMemAlloc_v2(CUdeviceptr* address, size_t size) { return allocate(address, size, current()->group); }

API cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned) {
  const auto held = lock();
  return hand_out(address, {0, size});
}

API cuMemFree_v2(CUdeviceptr address) {
  cuCtxSynchronize();
  return release(address, false);
}

API cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = kGpus[devices().at(current()->device).gpu].total;
  *free = card::free_bytes(devices().at(current()->device).gpu);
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

API cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) { return cuDeviceGetDefaultMemPool(pool, device); }

API cuMemPoolGetAttribute(CUmemoryPool, CUmemPool_attribute, void* value) {
  *static_cast<cuuint64_t*>(value) = 0;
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

API cuMemHostRegister_v2(void*, size_t, unsigned) { return CUDA_SUCCESS; }

API cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* host, unsigned) {
  *address = reinterpret_cast<CUdeviceptr>(host);
  return CUDA_SUCCESS;
}

API cuMemHostUnregister(void*) { return CUDA_SUCCESS; }

API cuMemcpyDtoHAsync_v2(void* host, CUdeviceptr device, size_t size, CUstream stream) {
  return copy(host, reinterpret_cast<void*>(device), size, stream);
}

API cuMemcpyHtoDAsync_v2(CUdeviceptr device, const void* host, size_t size, CUstream stream) {
  return copy(reinterpret_cast<void*>(device), host, size, stream);
}

API cuMemcpyDtoH_v2(void* host, CUdeviceptr device, size_t size) {
  cuMemcpyDtoHAsync_v2(host, device, size, nullptr);
  return cuCtxSynchronize();
}

API cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size, stream);
}

API cuMemHostAlloc(void** host, size_t size, unsigned flags) {
  return cuMemAllocManaged(reinterpret_cast<CUdeviceptr*>(host), size, flags);
}

API cuMemFreeHost(void* host) { return release(reinterpret_cast<CUdeviceptr>(host), false); }
