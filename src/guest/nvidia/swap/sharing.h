// cuIpcGetMemHandle and cuIpcOpenMemHandle for movable memory, which the driver's own do not work on.
// The handle names a socket of the exporter's, which gives out the descriptors of the block's chunks.
#pragma once

#include <map>
#include <mutex>

#include "base/kept_file.h"
#include "guest/nvidia/swap/heaps.h"

namespace gpuslice::guest::nvidia {

class Exports {
 public:
  explicit Exports(Store& store) : store_(store) {}

  /// Fixes the allocation's block. The caller is inside the access lock.
  CUresult offer(CUipcMemHandle* handle, const Heaps::Found& allocation);
  /// For a forked child.
  void abandon() noexcept { socket_ = {}; }

 private:
  void serve();
  void answer(const File& peer);

  Store& store_;
  std::mutex starting_;
  Descriptor socket_;
  bool started_ = false;
  uint64_t name_ = 0;
  std::array<uint64_t, 2> secret_{};
};

/// In a slice of any kind.
class Imports {
 public:
  static bool recognises(const CUipcMemHandle& handle);
  /// Of all that opening it keeps alive.
  static size_t size_of(const CUipcMemHandle& handle);

  CUresult open(CUdeviceptr* address, const CUipcMemHandle& handle);
  /// Nothing if `open` did not give the address.
  std::optional<CUresult> close(CUdeviceptr address);

 private:
  struct Block {
    CUdeviceptr address = 0;
    size_t size = 0;
    size_t mapped = 0;
    int opens = 0;

    void release() const;
  };

  static CUresult fetch(const CUipcMemHandle& handle, Block& block);

  std::mutex mutex_;
  /// By the exporter's name, and its chunk's number.
  std::map<std::pair<uint64_t, uint64_t>, Block> blocks_;
};

}  // namespace gpuslice::guest::nvidia
