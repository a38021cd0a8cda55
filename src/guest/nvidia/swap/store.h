// What the parts of a swappable process share: its movable memory, the access lock before it, and its entry.
#pragma once

#include <map>
#include <mutex>
#include <span>

#include "guest/nvidia/swap/access_lock.h"
#include "guest/nvidia/swap/chunks.h"
#include "guest/nvidia/swap/residency_client.h"

namespace gpuslice::guest::nvidia {

/// One of the program's contexts, with a stream of ours in it for copies.
struct Route {
  CUcontext context;
  CUdevice ordinal;
  size_t device;
  CUstream stream;
};

struct Store {
  explicit Store(Slice& own)
      : slice(own),
        chunks(own),
        residency(own, ResidencyClient::open_table(own), false),
        access([this] { residency.wake_waiters(); }) {}

  /// Brings new chunks in, waiting for room if need be. The caller holds `lock`, which may be released
  /// meanwhile, and is not inside the access lock. On failure some of them may still be away.
  CUresult settle(std::unique_lock<std::mutex>& lock, std::span<Chunk* const> fresh);
  /// Tells the ledger and the other processes what we hold.
  void publish();

  /// Nothing if the handle is the driver's own. It takes the lock.
  std::optional<size_t> device_of(CUmemGenericAllocationHandle handle);
  [[nodiscard]] const Route* route_of(CUcontext context) const;
  [[nodiscard]] const Route* route_to(size_t device) const;

  Slice& slice;
  /// Guards the three members that follow it, and is held to open the access lock. Nobody waits at the access lock with
  /// it.
  std::mutex mutex;
  Chunks chunks;
  std::vector<Route> routes;
  /// The streams on which a capture has begun.
  std::map<uintptr_t, CUcontext> captures;
  ResidencyClient residency;
  AccessLock access;
};

}  // namespace gpuslice::guest::nvidia
