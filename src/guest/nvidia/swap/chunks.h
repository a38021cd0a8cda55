// A swappable process's movable memory, in the pieces that move.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "guest/nvidia/swap/backing.h"

namespace gpuslice::guest::nvidia {

/// One physical allocation, as cuMemCreate makes. While it is away, its addresses map nothing.
struct Chunk {
  struct View {
    size_t size;
    std::vector<CUmemAccessDesc> access;
  };

  uint64_t serial;
  size_t device;
  CUmemAllocationProp properties;
  size_t size;
  /// While it is on the device, the driver's own object has this. So it follows a checkpoint and a restore.
  Charge charge;
  std::shared_ptr<Backing> backing;

  /// Empty while it is away.
  std::optional<CUmemGenericAllocationHandle> handle;
  std::map<CUdeviceptr, View> views;
  /// How many times the program holds it as a handle.
  int references = 0;
  /// It has never been on the device.
  bool blank = true;
  /// The backing equals what is on the device.
  bool saved = false;
  /// Someone else knows its physical memory, so it can never move.
  bool fixed = false;
  /// The part of the backing that is in the totals.
  size_t counted_on_host = 0;
  std::list<Chunk>::iterator self;
};

/// Not synchronised: see Store::mutex.
class Chunks {
 public:
  explicit Chunks(Slice& slice) : slice_(slice) {}

  /// Charged and blank. Null if the limit or the host does not allow it.
  Chunk* add(size_t device, const CUmemAllocationProp& properties, size_t size);
  /// Destroys it once it has neither views nor references.
  void collect(Chunk& chunk);
  void fix(Chunk& chunk);
  void count_backing(Chunk& chunk);

  // The books alone; the caller has told the driver, or the chunk is away.
  void add_view(Chunk& chunk, CUdeviceptr address, size_t size);
  void note_access(CUdeviceptr address, size_t size, std::span<const CUmemAccessDesc> access);
  void forget_views(CUdeviceptr address, size_t size);

  /// The chunks with a view that overlaps the range, by that view's address.
  [[nodiscard]] std::vector<std::pair<CUdeviceptr, Chunk*>> within(CUdeviceptr address, size_t size) const;
  /// The program's handle for a chunk is its address, which no handle of the driver's can equal.
  [[nodiscard]] Chunk* by_handle(CUmemGenericAllocationHandle handle) const;
  static CUmemGenericAllocationHandle handle_of(const Chunk& chunk) { return reinterpret_cast<uintptr_t>(&chunk); }

  // These queue their copies on `stream`, and the caller waits for it.
  CUresult bring_in(Chunk& chunk, CUstream stream);
  static CUresult save(Chunk& chunk, CUstream stream);
  /// Gives its device memory back.
  void drop(Chunk& chunk);

  std::list<Chunk>& all() { return all_; }
  [[nodiscard]] const SwapUse& totals(size_t device) const { return totals_[device]; }
  [[nodiscard]] bool whole() const;

 private:
  Slice& slice_;
  uint64_t made_ = 0;
  std::list<Chunk> all_;
  std::map<CUdeviceptr, Chunk*> by_address_;
  std::map<CUmemGenericAllocationHandle, Chunk*> by_handle_;
  std::array<SwapUse, kMaxDevices> totals_{};
};

inline CUmemAccessDesc full_access(CUdevice device) {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = device;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return access;
}

}  // namespace gpuslice::guest::nvidia
