#include "guest/nvidia/swap/chunks.h"

#include <algorithm>

namespace gpuslice::guest::nvidia {
namespace {

bool same_place(const CUmemAccessDesc& a, const CUmemAccessDesc& b) {
  return a.location.type == b.location.type && a.location.id == b.location.id;
}

CUresult map(CUdeviceptr address, const Chunk::View& view, CUmemGenericAllocationHandle handle) {
  if (const CUresult failure = driver.cuMemMap(address, view.size, 0, handle, 0)) return failure;
  if (view.access.empty()) return CUDA_SUCCESS;
  const CUresult result = driver.cuMemSetAccess(address, view.size, view.access.data(), view.access.size());
  if (result != CUDA_SUCCESS) driver.cuMemUnmap(address, view.size);
  return result;
}

/// Calls `copy_piece` with each piece's address on the device and on the host.
template <class Copy>
CUresult copy(const Chunk& chunk, CUstream stream, Copy copy_piece) {
  const auto copy_through = [&](CUdeviceptr address) {
    CUresult result = CUDA_SUCCESS;
    for (size_t offset = 0; offset < chunk.size && result == CUDA_SUCCESS; offset += kPiece) {
      result = copy_piece(address + offset, chunk.backing->data() + offset, std::min(kPiece, chunk.size - offset));
    }
    return result;
  };
  const CUmemAccessDesc own = full_access(chunk.properties.location.id);
  const auto is_own = [&](const CUmemAccessDesc& entry) { return same_place(entry, own) && entry.flags == own.flags; };
  for (const auto& [address, view] : chunk.views) {
    if (view.size == chunk.size && std::any_of(view.access.begin(), view.access.end(), is_own))
      return copy_through(address);
  }

  // The program has no view of all of it that can be written.
  CUdeviceptr address = 0;
  if (const CUresult failure = driver.cuMemAddressReserve(&address, chunk.size, 0, 0, 0)) return failure;
  CUresult result = map(address, {chunk.size, {own}}, *chunk.handle);
  if (result == CUDA_SUCCESS) {
    result = copy_through(address);
    result = std::max(driver.cuStreamSynchronize(stream), result);
    driver.cuMemUnmap(address, chunk.size);
  }
  driver.cuMemAddressFree(address, chunk.size);
  return result;
}

}  // namespace

Chunk* Chunks::add(size_t device, const CUmemAllocationProp& properties, size_t size) {
  Charge charge(slice_, device, {size});
  if (!charge) return nullptr;
  try {
    all_.push_back({++made_, device, properties, size, std::move(charge), std::make_shared<Backing>(size)});
  } catch (const std::bad_alloc&) {
    static constinit Notice notice;
    notice.once("out of memory: the host will not back any more of this swappable slice's memory");
    return nullptr;
  }
  Chunk& chunk = all_.back();
  chunk.self = std::prev(all_.end());
  by_handle_[handle_of(chunk)] = &chunk;
  totals_[device].movable += {size};
  totals_[device].swapped += {size};
  return &chunk;
}

void Chunks::collect(Chunk& chunk) {
  if (chunk.references != 0 || !chunk.views.empty()) return;
  if (chunk.handle) driver.cuMemRelease(*chunk.handle);
  SwapUse& totals = totals_[chunk.device];
  if (!chunk.fixed) totals.movable.count -= chunk.size;
  if (!chunk.handle) totals.swapped.count -= chunk.size;
  totals.on_host.count -= chunk.counted_on_host;
  by_handle_.erase(handle_of(chunk));
  all_.erase(chunk.self);
}

void Chunks::fix(Chunk& chunk) {
  if (!std::exchange(chunk.fixed, true)) totals_[chunk.device].movable.count -= chunk.size;
}

void Chunks::count_backing(Chunk& chunk) {
  const size_t taken = chunk.backing->taken();
  totals_[chunk.device].on_host.count += taken - std::exchange(chunk.counted_on_host, taken);
}

void Chunks::add_view(Chunk& chunk, CUdeviceptr address, size_t size) {
  chunk.views[address] = {size, {}};
  by_address_[address] = &chunk;
}

void Chunks::note_access(CUdeviceptr address, size_t size, std::span<const CUmemAccessDesc> access) {
  for (const auto& [at, chunk] : within(address, size)) {
    std::vector<CUmemAccessDesc>& known = chunk->views.at(at).access;
    for (const CUmemAccessDesc& entry : access) {
      std::erase_if(known, [&](const CUmemAccessDesc& old) { return same_place(old, entry); });
      if (entry.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) known.push_back(entry);
    }
  }
}

void Chunks::forget_views(CUdeviceptr address, size_t size) {
  for (const auto& [at, chunk] : within(address, size)) {
    by_address_.erase(at);
    chunk->views.erase(at);
    collect(*chunk);
  }
}

std::vector<std::pair<CUdeviceptr, Chunk*>> Chunks::within(CUdeviceptr address, size_t size) const {
  std::vector<std::pair<CUdeviceptr, Chunk*>> found;
  auto entry = by_address_.upper_bound(address);
  if (entry != by_address_.begin()) --entry;
  for (; entry != by_address_.end() && (entry->first <= address || entry->first - address < size); ++entry) {
    if (entry->first + entry->second->views.at(entry->first).size > address) found.emplace_back(*entry);
  }
  return found;
}

Chunk* Chunks::by_handle(CUmemGenericAllocationHandle handle) const {
  const auto found = by_handle_.find(handle);
  return found != by_handle_.end() ? found->second : nullptr;
}

CUresult Chunks::bring_in(Chunk& chunk, CUstream stream) {
  CUmemGenericAllocationHandle handle = 0;
  const AllocatingAs prepaid({.waits = false, .carried = &chunk.charge});
  if (const CUresult failure = driver.cuMemCreate(&handle, chunk.size, &chunk.properties, 0)) return failure;
  chunk.handle = handle;
  CUresult result = CUDA_SUCCESS;
  auto view = chunk.views.begin();
  while (view != chunk.views.end() && (result = map(view->first, view->second, handle)) == CUDA_SUCCESS) ++view;
  if (result == CUDA_SUCCESS && !chunk.blank) {
    result = copy(chunk, stream, [&](CUdeviceptr to, const std::byte* from, size_t size) {
      return driver.cuMemcpyHtoDAsync_v2(to, from, size, stream);
    });
    if (result != CUDA_SUCCESS) driver.cuStreamSynchronize(stream);
  }
  if (result != CUDA_SUCCESS) {
    std::for_each(chunk.views.begin(), view,
                  [](const auto& entry) { driver.cuMemUnmap(entry.first, entry.second.size); });
    driver.cuMemRelease(*std::exchange(chunk.handle, std::nullopt));
    return result;
  }
  chunk.saved = !std::exchange(chunk.blank, false);
  totals_[chunk.device].swapped.count -= chunk.size;
  return CUDA_SUCCESS;
}

CUresult Chunks::save(Chunk& chunk, CUstream stream) {
  return copy(chunk, stream, [&](CUdeviceptr from, std::byte* to, size_t size) {
    return driver.cuMemcpyDtoHAsync_v2(to, from, size, stream);
  });
}

void Chunks::drop(Chunk& chunk) {
  const AllocatingAs keeping_charge({.waits = false, .carried = &chunk.charge});
  for (const auto& [address, view] : chunk.views) driver.cuMemUnmap(address, view.size);
  driver.cuMemRelease(*std::exchange(chunk.handle, std::nullopt));
  totals_[chunk.device].swapped += {chunk.size};
}

bool Chunks::whole() const {
  return std::all_of(totals_.begin(), totals_.end(), [](const SwapUse& use) { return use.swapped.count == 0; });
}

}  // namespace gpuslice::guest::nvidia
