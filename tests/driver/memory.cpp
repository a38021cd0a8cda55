// The test driver's memory. A device address is an address in the process.
#include <sys/mman.h>

#include <algorithm>
#include <optional>

#include "card.h"
#include "state.h"

using namespace test_driver;

struct CUmemPoolHandle_st {
  bool managed = false;
  /// Freed memory, by its size. It is kept until a trim, or until an allocation would fail.
  std::multimap<size_t, module::Handle> kept;
};

namespace {

struct Block {
  module::Handle handle = 0;
  size_t size = 0;
  /// The channel group of the context that it ends with; or its pool.
  module::Handle owner = 0;
  CUmemoryPool pool = nullptr;
};

struct Memory {
  std::map<CUdeviceptr, Block> blocks;
  /// The first is the default one.
  std::deque<CUmemPoolHandle_st> pools{1};
};

Memory& memory() {
  static auto* const state = new Memory;
  return *state;
}

size_t in_pages(size_t size) { return (size + 2 * kMiB - 1) / (2 * kMiB) * 2 * kMiB; }

/// The block whose pages have the address, or null.
const std::pair<const CUdeviceptr, Block>* around(CUdeviceptr address) {
  const auto after = memory().blocks.upper_bound(address);
  if (after == memory().blocks.begin()) return nullptr;
  const auto& found = *std::prev(after);
  return address - found.first < in_pages(found.second.size) ? &found : nullptr;
}

bool overruns(CUdeviceptr address, size_t size) {
  const auto held = lock();
  const auto* found = around(address);
  return found != nullptr && address - found->first + size > found->second.size;
}

CUresult hand_out(CUdeviceptr* address, Block block) {
  *address = reinterpret_cast<CUdeviceptr>(
      mmap(nullptr, in_pages(block.size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  memory().blocks[*address] = block;
  return CUDA_SUCCESS;
}

CUresult allocate(CUdeviceptr* address, Block block, module::Handle parent) {
  const auto held = lock();
  if ((block.handle = module::allocate(parent, in_pages(block.size))) == 0) {
    for (CUmemPoolHandle_st& pool : memory().pools) {
      if (!pool.managed) cuMemPoolTrimTo(&pool, 0);
    }
    block.handle = module::allocate(parent, in_pages(block.size));
  }
  return block.handle != 0 ? hand_out(address, block) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult release(CUdeviceptr address, std::optional<CUstream> after = std::nullopt) {
  const auto held = lock();
  const auto node = memory().blocks.extract(address);
  if (node.empty()) return CUDA_ERROR_INVALID_VALUE;
  const Block& block = node.mapped();
  const auto unmap = [address, size = in_pages(block.size)] { munmap(reinterpret_cast<void*>(address), size); };
  after ? static_cast<void>(submit(*after, {.finish = unmap, .yields = true})) : unmap();
  if (block.pool != nullptr) {
    block.pool->kept.emplace(in_pages(block.size), block.handle);
  } else if (block.handle != 0) {
    module::free(block.handle);
  }
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t size, CUstream stream) {
  constexpr size_t kBytesPerNanosecond = 20;
  if (overruns(reinterpret_cast<CUdeviceptr>(to), size) || overruns(reinterpret_cast<CUdeviceptr>(from), size))
    return CUDA_ERROR_INVALID_VALUE;
  return submit(stream, {.length = std::chrono::nanoseconds(size / kBytesPerNanosecond),
                         .finish = [=] { std::memcpy(to, from, size); },
                         .yields = true});
}

}  // namespace

void test_driver::forget_memory(CUcontext context) {
  std::erase_if(memory().blocks, [&](const auto& entry) { return entry.second.owner == context->group; });
}

API cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  return allocate(address, {0, size, current()->group}, current()->group);
}

API cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned) {
  const auto held = lock();
  return hand_out(address, {0, size, current()->group});
}

API cuMemFree_v2(CUdeviceptr address) {
  cuCtxSynchronize();
  return release(address);
}

API cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = kGpus[devices().at(current()->device).gpu].total;
  *free = card::free_bytes(devices().at(current()->device).gpu);
  return CUDA_SUCCESS;
}

API cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream) {
  const auto held = lock();
  const auto kept = pool->kept.extract(in_pages(size));
  if (!kept.empty() || pool->managed) return hand_out(address, {kept.empty() ? 0 : kept.mapped(), size, 0, pool});
  return allocate(address, {0, size, 0, pool}, devices().at(current()->device).object);
}

API cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  const auto held = lock();
  return cuMemAllocFromPoolAsync(address, size, &memory().pools.front(), stream);
}

API cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return release(address, stream); }

API cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice) {
  const auto held = lock();
  *pool = &memory().pools.front();
  return CUDA_SUCCESS;
}

API cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) { return cuDeviceGetDefaultMemPool(pool, device); }

API cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  const auto held = lock();
  const bool reserved = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
  cuuint64_t& sum = *static_cast<cuuint64_t*>(value) = 0;
  if (!reserved && attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT) return CUDA_SUCCESS;
  for (const auto& [address, block] : memory().blocks)
    sum += block.pool != pool ? 0 : reserved ? in_pages(block.size) : block.size;
  for (const auto& [size, handle] : pool->kept) sum += reserved ? size : 0;
  return CUDA_SUCCESS;
}

API cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }

API cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  const auto held = lock();
  *pool = &memory().pools.emplace_back(CUmemPoolHandle_st{properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED});
  return CUDA_SUCCESS;
}

API cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
  const auto held = lock();
  for (const auto& [size, handle] : std::exchange(pool->kept, {})) {
    if (handle != 0) module::free(handle);
  }
  return CUDA_SUCCESS;
}

API cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  const auto held = lock();
  const auto* found = around(address);
  if (found == nullptr || overruns(address, 1)) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = found->first;
  if (size != nullptr) *size = found->second.size;
  return CUDA_SUCCESS;
}

API cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const auto held = lock();
  const auto* found = overruns(address, 1) ? nullptr : around(address);
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && (found != nullptr || is_mapped(address))) {
    *static_cast<unsigned*>(value) = CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
  }
  if (found == nullptr) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return cuMemGetAddressRange_v2(static_cast<CUdeviceptr*>(value), nullptr, address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return cuMemGetAddressRange_v2(nullptr, static_cast<size_t*>(value), address);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      *static_cast<CUmemoryPool*>(value) = found->second.pool;
      return CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

API cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  if (overruns(address, count * sizeof value)) return CUDA_ERROR_INVALID_VALUE;
  return submit(stream, {.finish = [=] { std::fill_n(reinterpret_cast<unsigned*>(address), count, value); }});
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
  if (const CUresult failure = cuMemcpyDtoHAsync_v2(host, device, size, nullptr)) return failure;
  return cuCtxSynchronize();
}

API cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size, stream);
}

API cuMemHostAlloc(void** host, size_t size, unsigned flags) {
  return cuMemAllocManaged(reinterpret_cast<CUdeviceptr*>(host), size, flags);
}

API cuMemFreeHost(void* host) { return release(reinterpret_cast<CUdeviceptr>(host)); }
