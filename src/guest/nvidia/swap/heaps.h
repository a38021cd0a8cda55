// cuMemAlloc and the default stream-ordered pools, made of movable chunks.
#pragma once

#include <list>

#include "guest/nvidia/swap/ranges.h"
#include "guest/nvidia/swap/store.h"

namespace gpuslice::guest::nvidia {

/// A call returns nothing if it is not ours to answer, and goes to the driver.
class Heaps {
 public:
  using Answer = std::optional<CUresult>;

  explicit Heaps(Store& store) : store_(store) {}

  Answer allocate(CUdeviceptr* address, size_t size);
  /// `pool` is null for the device's current one.
  Answer allocate_ordered(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream);
  Answer free(CUdeviceptr address);
  Answer free(CUdeviceptr address, CUstream stream);

  void trim(CUmemoryPool pool, size_t keep);
  /// Trims the pools to their release thresholds; with `everything`, to what is in use.
  void tidy(bool everything);
  /// Gives back all that is only cached, after a wait for frees that are still in their streams.
  void squeeze();
  /// Our part of one of a pool's counters.
  uint64_t counter(CUmemoryPool pool, CUmemPool_attribute attribute);
  void reset_counter(CUmemoryPool pool, CUmemPool_attribute attribute);

  /// Lets another device use a context's memory, or a pool's. The caller is inside the access lock.
  CUresult allow(CUcontext context, CUmemoryPool pool, std::span<const CUmemAccessDesc> access);

  struct Found {
    Ranges::Range range;
    size_t block_size;
    /// Null for pool memory.
    CUcontext context;
    CUmemoryPool pool;
  };
  std::optional<Found> find(CUdeviceptr address);
  /// Whether the range starts in our blocks, and does not lie within one allocation.
  bool overruns(CUdeviceptr address, size_t size);

  /// The caller holds the store's lock.
  void lose_context(CUcontext context);

 private:
  /// What a stream has freed can be used by others once this event has passed.
  struct Pending {
    CUcontext context;
    CUevent event;
  };

  /// A context's small or large allocations, or a pool's.
  struct Heap {
    CUcontext context;
    CUmemoryPool pool;
    bool large;
    Route route;
    Ranges ranges;
    std::map<Ranges::Bin, Pending> pending;
    size_t most_held = 0;
    size_t most_used = 0;
  };

  Heap& heap_for(const Route& route, CUmemoryPool pool, bool large);
  Heap* heap_with(CUdeviceptr address);
  CUresult take(std::unique_lock<std::mutex>& lock, Heap& heap, CUdeviceptr* address, size_t size, CUstream stream);
  CUresult grow(std::unique_lock<std::mutex>& lock, Heap& heap, size_t size);
  bool make_room(std::unique_lock<std::mutex>& lock, const Heap& heap, size_t size);
  void squeeze(std::unique_lock<std::mutex>& lock);
  void release_chunks(CUdeviceptr address, size_t size);
  void release(CUdeviceptr block, size_t size);
  void trim(Heap& heap, size_t keep);
  static void collect_finished(Heap& heap);
  void wait_for_pending(std::unique_lock<std::mutex>& lock);

  Store& store_;
  // Under the store's lock. A heap is emptied and never removed, so a reference outlasts a wait.
  std::list<Heap> heaps_;
  /// What other devices may do, by context or pool.
  std::map<const void*, std::vector<CUmemAccessDesc>> peers_;
  /// Freed during a capture, when the device could not be waited for.
  std::vector<CUdeviceptr> deferred_;
  /// Far above the driver's own buffer IDs.
  uint64_t serial_ = uint64_t{1} << 48;
};

}  // namespace gpuslice::guest::nvidia
