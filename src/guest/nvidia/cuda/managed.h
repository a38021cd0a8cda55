#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "guest/nvidia/cuda/driver.h"
#include "guest/per_process.h"

namespace gpuslice::guest::nvidia {

/// Managed memory gets its device pages from another kernel module, when they are first touched. So it is charged in
/// full when it is allocated, to the device of the current context, until the driver has freed it.
class ManagedMemory {
 public:
  static ManagedMemory& get() { return PerProcess<ManagedMemory>::get(); }
  /// Null in a process that has never used any, which then pays nothing for it.
  static ManagedMemory* if_used() { return PerProcess<ManagedMemory>::peek(); }

  struct Block {
    CUmemoryPool pool = nullptr;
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

  /// For a block that has been freed, which its pool may keep.
  void leave_to_pool(Block& block) {
    const std::scoped_lock lock(mutex_);
    if (const auto pool = pools_.find(block.pool); pool != pools_.end())
      pool->second[block.charge.device()].absorb(block.charge);
  }

  /// Up to `size` of the charge for what the pool keeps.
  Charge reuse(CUmemoryPool pool, size_t device, Bytes size) {
    const std::scoped_lock lock(mutex_);
    const auto found = pools_.find(pool);
    return found != pools_.end() ? found->second[device].split(size) : Charge();
  }

  /// Releases what the pools have given back since, if asked to after trimming them. Returns whether they keep any.
  bool settle_pools(bool trim) {
    const std::scoped_lock lock(mutex_);
    Bytes left;
    for (auto& [pool, kept] : pools_) {
      cuuint64_t reserved = 0;
      cuuint64_t used = 0;
      if (trim) driver.cuMemPoolTrimTo(pool, 0);
      driver.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
      driver.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
      for (Charge& charge : kept) {
        charge.shrink_to(Bytes{reserved} - Bytes{used});
        left += charge.size();
      }
    }
    return left.count != 0;
  }

  /// After a context is destroyed. What a green context allocated outlives it, so the driver is asked.
  void forget_freed() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.pool == nullptr && is_freed(entry.first); });
  }

  void note_pool(CUmemoryPool pool) {
    const std::scoped_lock lock(mutex_);
    pools_[pool];
  }

  void forget_pool(CUmemoryPool pool) {
    const std::scoped_lock lock(mutex_);
    pools_.erase(pool);
  }

  bool is_managed(CUmemoryPool pool) {
    const std::scoped_lock lock(mutex_);
    return pools_.contains(pool);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<CUdeviceptr, Block> blocks_;
  /// The managed pools, and the charge on each device for the freed memory that they keep.
  std::map<CUmemoryPool, std::array<Charge, kMaxDevices>> pools_;
};

}  // namespace gpuslice::guest::nvidia
