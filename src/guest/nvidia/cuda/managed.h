#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "guest/nvidia/cuda/driver.h"
#include "guest/per_process.h"

namespace gpuslice::guest::nvidia {

/// Managed memory gets its device pages from another kernel module, when they are first touched. So
/// it is charged in full when it is allocated, to the device of the current context.
class ManagedMemory {
 public:
  static ManagedMemory& get() { return PerProcess<ManagedMemory>::get(); }
  /// Null in a process that has never used any, which then pays nothing for it.
  static ManagedMemory* if_used() { return PerProcess<ManagedMemory>::peek(); }

  struct Block {
    /// Null for pool memory, which outlives contexts.
    CUcontext owner = nullptr;
    Charge charge;
  };

  void add(CUdeviceptr address, Block block) {
    const std::scoped_lock lock(mutex_);
    blocks_[address] = std::move(block);
  }

  Block take(CUdeviceptr address) {
    const std::scoped_lock lock(mutex_);
    auto node = blocks_.extract(address);
    return node.empty() ? Block{} : std::move(node.mapped());
  }

  void lose_context(CUcontext context) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(blocks_, [&](const auto& entry) { return entry.second.owner == context; });
  }

  /// Every new pool is noted, because a destroyed pool's handle may come back.
  void note_pool(CUmemoryPool pool, bool managed) {
    const std::scoped_lock lock(mutex_);
    pools_.erase(pool);
    if (managed) pools_.insert(pool);
  }

  bool is_managed(CUmemoryPool pool) {
    const std::scoped_lock lock(mutex_);
    return pools_.contains(pool);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<CUdeviceptr, Block> blocks_;
  std::unordered_set<CUmemoryPool> pools_;
};

}  // namespace gpuslice::guest::nvidia
