#include "guest/nvidia/swap/backing.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/host_memory.h"

namespace gpuslice::guest::nvidia {
namespace {

/// Left to the host, where running out means that a process is killed.
constexpr Bytes kHostSpare{128 * kMiB};

}  // namespace

Backing::Backing(size_t size)
    : data_(static_cast<std::byte*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
      size_(size) {
  if (data_ == MAP_FAILED) throw std::bad_alloc();
  madvise(data_, size_, MADV_DONTFORK);
  madvise(data_, size_, MADV_HUGEPAGE);
}

Backing::~Backing() {
  for (const auto& [piece, context] : pins_) {
    const DriverScope scope(context);
    driver.cuMemHostUnregister(piece);
  }
  munmap(data_, size_);
}

bool Backing::take_piece(CUcontext context) {
  const size_t size = std::min(kPiece, size_ - taken_);
  if (available_host_memory() < Bytes{size} + kHostSpare) return false;
  std::byte* piece = data_ + taken_;
  // Touched here, so that the driver's lock is not held while the kernel clears the pages.
  constexpr size_t kPage = 4096;
  for (size_t offset = 0; offset < size; offset += kPage) piece[offset] = {};
  const DriverScope scope(context);
  if (driver.cuMemHostRegister_v2(piece, size, CU_MEMHOSTREGISTER_PORTABLE) == CUDA_SUCCESS)
    pins_.emplace_back(piece, context);
  taken_ += size;
  return true;
}

void Backing::lose_context(CUcontext context) {
  std::erase_if(pins_, [&](const auto& pin) { return pin.second == context; });
}

}  // namespace gpuslice::guest::nvidia
