// What the parts of a swappable process share: its movable memory, the gate before it, and its claim.
#pragma once

#include <map>
#include <mutex>
#include <span>

#include "guest/nvidia/claimant.h"
#include "guest/nvidia/swap/chunks.h"
#include "guest/nvidia/swap/gate.h"

namespace gpuslice::guest::nvidia {

/// One of the program's contexts, with a stream of ours in it for copies.
struct Route {
  CUcontext context;
  CUdevice ordinal;
  size_t device;
  CUstream stream;
};

struct Store {
  explicit Store(Slice& own) : slice(own), chunks(own), claimant(own, false), gate([this] { claimant.ring(); }) {}

  /// Brings new chunks in, waiting for room if need be. The caller holds `lock`, which may be released
  /// meanwhile, and is not inside the gate. On failure some of them may still be away.
  CUresult settle(std::unique_lock<std::mutex>& lock, std::span<Chunk* const> fresh);
  /// Tells the ledger and the other processes what we hold.
  void publish();

  [[nodiscard]] const Route* route_of(CUcontext context) const;
  [[nodiscard]] const Route* route_to(size_t device) const;

  Slice& slice;
  /// Guards the three members that follow it, and is held to open the gate. Nobody waits at the gate with it.
  std::mutex mutex;
  Chunks chunks;
  std::vector<Route> routes;
  /// The streams on which a capture has begun.
  std::map<uintptr_t, CUcontext> captures;
  Claimant claimant;
  Gate gate;
};

}  // namespace gpuslice::guest::nvidia
