#pragma once

#include <atomic>
#include <vector>

#include "guest/nvidia/cuda/driver.h"

namespace gpuslice::guest::nvidia {

/// The most that is pinned or copied in one call, and the size of the chunks that large blocks are made of.
constexpr size_t kPiece = 128 * kMiB;

/// A chunk's place in host memory. It is only an address range until the chunk first leaves the device.
/// Pinning costs many times more than a copy, so it stays pinned afterwards.
class Backing {
 public:
  /// Throws std::bad_alloc if the system will not promise the memory.
  explicit Backing(size_t size);
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  ~Backing();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] size_t taken() const { return taken_; }
  [[nodiscard]] bool ready() const { return taken_ == size_; }

  /// Takes and pins one more piece. False if the host has no room for it.
  bool take_piece(CUcontext context);
  /// The pins went with the context. Copies still work, more slowly.
  void lose_context(CUcontext context);

 private:
  std::byte* data_;
  size_t size_;
  std::atomic<size_t> taken_{0};
  std::vector<std::pair<std::byte*, CUcontext>> pins_;
};

}  // namespace gpuslice::guest::nvidia
