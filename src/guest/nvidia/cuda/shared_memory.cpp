#include "guest/nvidia/cuda/shared_memory.h"

#include "base/text.h"
#include "guest/nvidia/swap/swap.h"
#include "guest/shared_descriptor.h"

namespace gpuslice::guest::nvidia {
namespace {

uint64_t id_of(const CUipcMemHandle& handle) {
  return stable_hash({static_cast<const char*>(handle.reserved), sizeof handle.reserved}) | 1U;
}

/// Nothing for the host's memory.
std::optional<size_t> device_of(SharedMemory::Handle handle) {
  CUmemAllocationProp properties{};
  if (driver.cuMemGetAllocationPropertiesFromHandle(&properties, handle) != CUDA_SUCCESS ||
      properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE)
    return std::nullopt;
  // Another machine's GPU, or another slice's, has no limit of ours.
  CUuuid uuid{};
  if (driver.cuDeviceGetUuid(&uuid, properties.location.id) != CUDA_SUCCESS) return std::nullopt;
  return gpuslice_slice_3()->find(Uuid::from_bytes(&uuid));
}

size_t device_at(CUdeviceptr address) {
  int ordinal = -1;
  driver.cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  return (ordinal >= 0 ? place(ordinal) : place(current_context())).device;
}

}  // namespace

SharedMemory::Held::~Held() {
  if (slice != nullptr) slice->let_go(block);
}

bool SharedMemory::Held::take(size_t device, Bytes size) {
  block.device = device;
  block.size = size;
  Slice* ours = gpuslice_slice_3();
  if (ours->hold(block)) slice = ours;
  return slice != nullptr;
}

void SharedMemory::note_export(const CUipcMemHandle& handle, CUdeviceptr address) {
  Swap* swap = Swap::if_on();
  if (const auto found = swap != nullptr ? swap->heaps.find(address) : std::nullopt) {
    address = found->range.address;
  } else {
    driver.cuMemGetAddressRange_v2(&address, nullptr, address);
  }
  const std::scoped_lock lock(mutex_);
  Held& held = exported_[address];
  if (held.slice != nullptr) return;
  held.block.id = id_of(handle);
  held.context = current_context();
  held.take(device_at(address), {});
}

bool SharedMemory::note_open(const CUipcMemHandle& handle, CUdeviceptr address) {
  size_t size = Imports::recognises(handle) ? Imports::size_of(handle) : 0;
  if (size == 0) driver.cuMemGetAddressRange_v2(nullptr, &size, address);
  const std::scoped_lock lock(mutex_);
  const auto entry = opened_.emplace(std::piecewise_construct, std::tuple(address), std::tuple());
  entry->second.block = {.id = id_of(handle), .imported = true};
  // Movable memory's mappings belong to no context.
  entry->second.context = Imports::recognises(handle) ? nullptr : current_context();
  if (entry->second.take(device_at(address), {size})) return true;
  opened_.erase(entry);
  return false;
}

void SharedMemory::note_close(CUdeviceptr address) {
  const std::scoped_lock lock(mutex_);
  opened_.extract(address);
}

void SharedMemory::note_free(CUdeviceptr address) {
  const std::scoped_lock lock(mutex_);
  exported_.erase(address);
  opened_.extract(address);  // what was imported from a pool is freed, not closed
}

void SharedMemory::lose_context(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  const auto lost = [&](const auto& entry) { return entry.second.context == context && is_freed(entry.first); };
  std::erase_if(exported_, lost);
  std::erase_if(opened_, lost);
  std::erase_if(external_, [&](const auto& entry) { return entry.second->context == context; });
}

std::shared_ptr<SharedMemory::Held> SharedMemory::of_handle(Handle handle) {
  const auto known = handles_.find(handle);
  return (known != handles_.end() ? known : handles_.emplace(handle, std::make_shared<Held>()))->second;
}

void SharedMemory::note_export(Handle handle, int fd) {
  if (fd < 0) return;
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Held> held = of_handle(handle);
  if (held->block.id == 0) {
    held->block.id = new_block_id();
    Swap* swap = Swap::if_on();
    const std::optional<size_t> movable = swap != nullptr ? swap->store.device_of(handle) : std::nullopt;
    if (const auto device = movable ? movable : device_of(handle)) held->take(*device, {});
  }
  mark_descriptor(fd, held->block.id);
}

void SharedMemory::note_import(Handle handle, int fd) {
  const std::scoped_lock lock(mutex_);
  const auto known = handles_.find(handle);
  const auto held =
      handles_.emplace(handle, known != handles_.end() ? known->second : std::make_shared<Held>())->second;
  if (held->block.id == 0) held->block = {.id = fd >= 0 ? block_id_of(fd) : new_block_id(), .imported = true};
}

// Only a mapping tells an importer the size.
bool SharedMemory::note_map(CUdeviceptr address, size_t size, Handle handle) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Held> held = of_handle(handle);
  if (held->block.imported && held->slice == nullptr) {
    if (const auto device = device_of(handle); device && !held->take(*device, {size})) return false;
  }
  mappings_[address] = held;
  return true;
}

void SharedMemory::note_unmap(CUdeviceptr address, size_t size) {
  const std::scoped_lock lock(mutex_);
  mappings_.erase(mappings_.lower_bound(address), mappings_.lower_bound(address + size));
}

void SharedMemory::note_retain(Handle handle, CUdeviceptr address) {
  const std::scoped_lock lock(mutex_);
  if (const auto after = mappings_.upper_bound(address); after != mappings_.begin())
    handles_.emplace(handle, std::prev(after)->second);
}

CUresult SharedMemory::import_external(CUresult (*real)(CUexternalMemory*, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC*),
                                       CUexternalMemory* made, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* given) {
  if (given == nullptr || given->type != CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD || current_context() == nullptr)
    return real(made, given);
  // First, since the driver closes the descriptor.
  auto held = std::make_shared<Held>();
  held->block = {.id = block_id_of(given->handle.fd), .imported = true};
  held->context = current_context();
  if (!held->take(place(held->context).device, {given->size})) return CUDA_ERROR_OUT_OF_MEMORY;
  if (const CUresult failure = real(made, given)) return failure;
  const std::scoped_lock lock(mutex_);
  external_[*made] = held;
  return CUDA_SUCCESS;
}

void SharedMemory::note_destroy(CUexternalMemory memory) {
  const std::scoped_lock lock(mutex_);
  external_.erase(memory);
}

void SharedMemory::note_release(Handle handle) {
  const std::scoped_lock lock(mutex_);
  handles_.extract(handle);
}

}  // namespace gpuslice::guest::nvidia
