#include "guest/nvidia/swap/heaps.h"

#include <algorithm>
#include <thread>

namespace gpuslice::guest::nvidia {
namespace {

constexpr size_t kAlignment = 512;
constexpr size_t kPage = 2 * kMiB;
constexpr size_t kPoolBlock = 32 * kMiB;
/// No device is near this, and rounding it up cannot overflow.
constexpr size_t kAbsurd = size_t{1} << 48;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/// Unlike a handle, it is never reused, and it tells default streams apart.
Ranges::Bin bin_of(CUstream stream) {
  unsigned long long id = 0;
  return stream != nullptr && driver.cuStreamGetId(stream, &id) == CUDA_SUCCESS ? id + 1 : Ranges::kAnyone;
}

CUmemAllocationProp properties_for(CUdevice ordinal) {
  CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 full_access(ordinal).location};
  int rdma = 0;
  driver.cuDeviceGetAttribute(&rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, ordinal);
  properties.allocFlags.gpuDirectRDMACapable = rdma != 0 ? 1 : 0;
  return properties;
}

}  // namespace

Heaps::Heap& Heaps::heap_for(const Route& route, CUmemoryPool pool, bool large) {
  CUcontext context = pool == nullptr ? route.context : nullptr;
  for (Heap& heap : heaps_) {
    if (heap.context == context && heap.pool == pool && heap.large == large && heap.route.ordinal == route.ordinal)
      return heap;
  }
  return heaps_.emplace_back(Heap{context, pool, large, route});
}

Heaps::Heap* Heaps::heap_with(CUdeviceptr address) {
  const auto found =
      std::find_if(heaps_.begin(), heaps_.end(), [&](const Heap& heap) { return heap.ranges.find(address); });
  return found != heaps_.end() ? &*found : nullptr;
}

Heaps::Answer Heaps::allocate(CUdeviceptr* address, size_t size) {
  std::unique_lock lock(store_.mutex);
  const Route* route = store_.route_of(current_context());
  if (route == nullptr || address == nullptr || size == 0 || size > kAbsurd) return std::nullopt;
  return take(lock, heap_for(*route, nullptr, size > kPage / 2), address, size, nullptr);
}

Heaps::Answer Heaps::allocate_ordered(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  // What is allocated in a capture belongs to the graph.
  CUcontext context = nullptr;
  if (address == nullptr || size == 0 || size > kAbsurd || driver.cuStreamGetId == nullptr || capturing(stream) ||
      driver.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS)
    return std::nullopt;
  std::unique_lock lock(store_.mutex);
  const Route* route = store_.route_of(context);
  if (route == nullptr) return std::nullopt;
  CUmemoryPool usual = nullptr;
  driver.cuDeviceGetDefaultMemPool(&usual, route->ordinal);
  if (pool == nullptr) driver.cuDeviceGetMemPool(&pool, route->ordinal);
  if (pool == nullptr || pool != usual) return std::nullopt;
  return take(lock, heap_for(*route, pool, false), address, size, stream);
}

CUresult Heaps::take(std::unique_lock<std::mutex>& lock, Heap& heap, CUdeviceptr* address, size_t size,
                     CUstream stream) {
  const Ranges::Bin bin = bin_of(stream);
  // A large allocation has its block to itself, so that freeing it gives all of it back.
  const size_t unit = heap.large ? kPage : kAlignment;
  for (bool squeezed = false;;) {
    std::optional<CUdeviceptr> found = heap.ranges.take(size, bin, unit, ++serial_);
    if (!found && !heap.pending.empty()) {
      collect_finished(heap);
      found = heap.ranges.take(size, bin, unit, serial_);
    }
    if (found) {
      heap.most_used = std::max(heap.most_used, heap.ranges.asked());
      *address = *found;
      return CUDA_SUCCESS;
    }
    // Tried whole first: a request past the limit must not take, piece by piece, what a sibling needs.
    const size_t wanted = round_up(size, heap.pool != nullptr && !squeezed ? kPoolBlock : kPage);
    const bool fits =
        Charge::trial(store_.slice, heap.route.device, {wanted}) || (squeezed && make_room(lock, heap, wanted));
    const CUresult result = fits ? grow(lock, heap, wanted) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS) continue;
    const auto caches = [](const Heap& each) { return each.pool != nullptr; };
    if (result != CUDA_ERROR_OUT_OF_MEMORY || squeezed || (fits && std::ranges::none_of(heaps_, caches))) return result;
    squeezed = true;
    squeeze(lock);
  }
}

/// The program's own pools and its graphs keep memory that the driver takes back when one of its allocations would
/// fail. So it is asked for one.
bool Heaps::make_room(std::unique_lock<std::mutex>& lock, const Heap& heap, size_t size) {
  const Route* route = store_.route_to(heap.route.device);
  if (route == nullptr) return false;
  const bool may_wait = store_.captures.empty();  // freeing it waits for the device
  const DriverScope scope(route->context);
  lock.unlock();
  CUdeviceptr trial = 0;
  const bool made = may_wait && driver.cuMemAlloc_v2(&trial, size) == CUDA_SUCCESS;
  if (made) driver.cuMemFree_v2(trial);
  lock.lock();
  return made || Charge(store_.slice, heap.route.device, {size});
}

void Heaps::squeeze(std::unique_lock<std::mutex>& lock) {
  wait_for_pending(lock);
  for (Heap& each : heaps_) trim(each, 0);
}

void Heaps::squeeze() {
  std::unique_lock lock(store_.mutex);
  squeeze(lock);
}

CUresult Heaps::grow(std::unique_lock<std::mutex>& lock, Heap& heap, size_t size) {
  CUdeviceptr block = 0;
  if (const CUresult failure = driver.cuMemAddressReserve(&block, size, 0, 0, 0)) return failure;
  const CUmemAllocationProp properties = properties_for(heap.route.ordinal);
  std::vector<Chunk*> fresh;
  CUresult result = CUDA_SUCCESS;
  const size_t piece = heap.pool != nullptr ? kPoolBlock : kPiece;
  for (size_t offset = 0; offset < size && result == CUDA_SUCCESS; offset += piece) {
    if (Chunk* chunk = store_.chunks.add(heap.route.device, properties, std::min(piece, size - offset))) {
      store_.chunks.add_view(*fresh.emplace_back(chunk), block + offset, chunk->size);
    } else {
      result = CUDA_ERROR_OUT_OF_MEMORY;
    }
  }
  if (result == CUDA_SUCCESS) {
    std::vector<CUmemAccessDesc> access = peers_[heap.pool != nullptr ? static_cast<void*>(heap.pool) : heap.context];
    access.push_back(full_access(heap.route.ordinal));
    store_.chunks.note_access(block, size, access);
    result = store_.settle(lock, fresh);
  }
  if (result != CUDA_SUCCESS) {
    release(block, size);
    return result;
  }
  heap.ranges.add_block(block, size);
  heap.most_held = std::max(heap.most_held, heap.ranges.held());
  return CUDA_SUCCESS;
}

void Heaps::release_chunks(CUdeviceptr address, size_t size) {
  for (const auto& [at, chunk] : store_.chunks.within(address, size)) {
    if (chunk->handle) driver.cuMemUnmap(at, chunk->size);
  }
  store_.chunks.forget_views(address, size);
  store_.publish();
}

void Heaps::release(CUdeviceptr block, size_t size) {
  release_chunks(block, size);
  driver.cuMemAddressFree(block, size);
}

Heaps::Answer Heaps::free(CUdeviceptr address) {
  std::unique_lock lock(store_.mutex);
  Heap* heap = heap_with(address);
  if (heap == nullptr) return std::nullopt;
  if (heap->ranges.find(address)->address != address || std::count(deferred_.begin(), deferred_.end(), address) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  deferred_.push_back(address);
  if (!store_.captures.empty()) return CUDA_SUCCESS;

  // Like the driver's, this waits for work that may be using the memory.
  const std::vector<CUdeviceptr> freed = std::exchange(deferred_, {});
  const std::vector<Route> routes = store_.routes;
  const size_t device = heap->route.device;
  const bool everywhere = freed.size() > 1 || std::any_of(peers_.begin(), peers_.end(),
                                                          [](const auto& entry) { return !entry.second.empty(); });
  lock.unlock();
  CUresult result = CUDA_SUCCESS;
  for (const Route& route : routes) {
    if (route.device != device && !everywhere) continue;
    const DriverScope scope(route.context);
    result = std::max(result, driver.cuCtxSynchronize());
  }
  lock.lock();
  for (const CUdeviceptr each : freed) {
    if ((heap = heap_with(each)) == nullptr) continue;
    heap->ranges.give_back(each, Ranges::kAnyone);
    if (heap->pool == nullptr) trim(*heap, heap->large ? 0 : kPage);
  }
  return result;
}

Heaps::Answer Heaps::free(CUdeviceptr address, CUstream stream) {
  std::unique_lock lock(store_.mutex);
  Heap* heap = heap_with(address);
  if (heap == nullptr) return std::nullopt;
  if (heap->ranges.find(address)->address != address || capturing(stream)) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context = nullptr;
  if (const CUresult failure = driver.cuStreamGetCtx(stream, &context)) return failure;
  const Ranges::Bin bin = bin_of(stream);
  const DriverScope scope(context);
  auto pending = heap->pending.find(bin);
  if (pending == heap->pending.end()) {
    CUevent event = nullptr;
    if (const CUresult failure = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING)) return failure;
    pending = heap->pending.emplace(bin, Pending{context, event}).first;
  }
  if (const CUresult failure = driver.cuEventRecord(pending->second.event, stream)) return failure;
  heap->ranges.give_back(address, bin);
  return CUDA_SUCCESS;
}

void Heaps::collect_finished(Heap& heap) {
  std::erase_if(heap.pending, [&](const auto& entry) {
    const auto& [bin, pending] = entry;
    const DriverScope scope(pending.context);
    if (driver.cuEventQuery(pending.event) == CUDA_ERROR_NOT_READY) return false;
    driver.cuEventDestroy_v2(pending.event);
    if (bin != Ranges::kAnyone) heap.ranges.move_bin(bin, Ranges::kAnyone);
    return true;
  });
}

// Bounded, because that work may be waiting for this thread.
void Heaps::wait_for_pending(std::unique_lock<std::mutex>& lock) {
  for (const Time deadline = Clock::now() + Residency::kSilence; Clock::now() < deadline;) {
    std::for_each(heaps_.begin(), heaps_.end(), collect_finished);
    if (std::all_of(heaps_.begin(), heaps_.end(), [](const Heap& heap) { return heap.pending.empty(); })) return;
    lock.unlock();
    std::this_thread::sleep_for(100us);
    lock.lock();
  }
}

void Heaps::trim(Heap& heap, size_t keep) {
  collect_finished(heap);
  // A pool gives back pieces of a block, as the driver's do, or a small allocation would keep a large one's memory.
  for (const auto& [range, emptied] :
       heap.pool != nullptr ? heap.ranges.remove_unused(keep, kPoolBlock) : heap.ranges.remove_unused(keep)) {
    release_chunks(range.address, range.size);
    if (emptied != 0) driver.cuMemAddressFree(range.block, emptied);
  }
}

void Heaps::trim(CUmemoryPool pool, size_t keep) {
  const std::scoped_lock lock(store_.mutex);
  for (Heap& heap : heaps_) {
    if (heap.pool == pool) trim(heap, keep);
  }
}

void Heaps::tidy(bool everything) {
  const std::scoped_lock lock(store_.mutex);
  for (Heap& heap : heaps_) {
    if (heap.ranges.held() == heap.ranges.used() || (heap.pool == nullptr && heap.pending.empty() && !heap.large))
      continue;
    cuuint64_t threshold = 0;
    if (!everything && heap.pool != nullptr)
      driver.cuMemPoolGetAttribute(heap.pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    trim(heap, threshold);
  }
}

uint64_t Heaps::counter(CUmemoryPool pool, CUmemPool_attribute attribute) {
  const std::scoped_lock lock(store_.mutex);
  for (const Heap& heap : heaps_) {
    if (heap.pool != pool) continue;
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) return heap.ranges.held();
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) return heap.most_held;
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT) return heap.ranges.asked();
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) return heap.most_used;
  }
  return 0;
}

void Heaps::reset_counter(CUmemoryPool pool, CUmemPool_attribute attribute) {
  const std::scoped_lock lock(store_.mutex);
  for (Heap& heap : heaps_) {
    if (heap.pool == pool && attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) heap.most_held = heap.ranges.held();
    if (heap.pool == pool && attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) heap.most_used = heap.ranges.asked();
  }
}

CUresult Heaps::allow(CUcontext context, CUmemoryPool pool, std::span<const CUmemAccessDesc> access) {
  const std::scoped_lock lock(store_.mutex);
  std::vector<CUmemAccessDesc>& peers = peers_[pool != nullptr ? static_cast<void*>(pool) : context];
  peers.insert(peers.end(), access.begin(), access.end());
  for (const Heap& heap : heaps_) {
    if (heap.context != context || heap.pool != pool) continue;
    for (const auto& [block, size] : heap.ranges.blocks()) {
      for (const auto& [at, chunk] : store_.chunks.within(block, size)) {
        if (const CUresult failure = driver.cuMemSetAccess(at, chunk->size, access.data(), access.size()))
          return failure;
      }
      store_.chunks.note_access(block, size, access);
    }
  }
  return CUDA_SUCCESS;
}

std::optional<Heaps::Found> Heaps::find(CUdeviceptr address) {
  const std::scoped_lock lock(store_.mutex);
  const Heap* heap = heap_with(address);
  if (heap == nullptr) return std::nullopt;
  const Ranges::Range range = *heap->ranges.find(address);
  return Found{range, heap->ranges.blocks().at(range.block), heap->context, heap->pool};
}

bool Heaps::overruns(CUdeviceptr address, size_t size) {
  const std::scoped_lock lock(store_.mutex);
  const auto heap = std::ranges::find_if(heaps_, [&](const Heap& each) { return each.ranges.covers(address); });
  if (size == 0 || heap == heaps_.end()) return false;
  const std::optional<Ranges::Range> range = heap->ranges.find(address);
  return !range || size > range->asked - (address - range->address);
}

void Heaps::lose_context(CUcontext context) {
  peers_.erase(context);
  for (Heap& heap : heaps_) {
    std::erase_if(heap.pending, [&](const auto& entry) {
      if (entry.second.context == context && entry.first != Ranges::kAnyone)
        heap.ranges.move_bin(entry.first, Ranges::kAnyone);
      return entry.second.context == context;
    });
    if (heap.context != context) continue;
    std::erase_if(deferred_, [&](CUdeviceptr address) { return heap.ranges.find(address).has_value(); });
    for (const auto& [block, size] : heap.ranges.blocks()) release(block, size);
    heap.ranges = {};
  }
}

}  // namespace gpuslice::guest::nvidia
