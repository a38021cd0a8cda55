// Charges the memory of the slice's GPUs that is allocated or imported.
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "guest/hsa/handlers.h"
#include "guest/hsa/view.h"
#include "guest/per_process.h"

namespace gpuslice::guest::hsa {
namespace {

constexpr uint64_t kPage = 4096;

/// Memory that this process allocated, and so has a charge for; or that it imported.
struct Block {
  Block(size_t on, Bytes bytes, Charge paid) : device(on), size(bytes), charge(std::move(paid)) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    for (const SharedBlock& each : shared) slice().let_go(each);
  }

  /// False if it is imported, and does not fit.
  bool share_as(uint64_t id) {
    if (std::ranges::count(shared, id, &SharedBlock::id) != 0) return true;
    const SharedBlock block{device, id, size, !charge};
    return slice().hold(block) && (shared.push_back(block), true);
  }

  size_t device;
  Bytes size;
  Charge charge;
  std::vector<SharedBlock> shared;
};

/// A block lasts until its last holder lets go: an address, a reference to a handle, or a mapping.
using Holders = std::multimap<uint64_t, std::shared_ptr<Block>>;

struct Memory {
  std::mutex mutex;
  Holders addresses;
  Holders references;
  Holders mappings;
  /// Finds a handle's block while any holder has it.
  std::map<Handle, std::weak_ptr<Block>> by_handle;
};

Memory& memory() { return PerProcess<Memory>::get(); }

uint64_t key_of(const void* address) { return reinterpret_cast<uintptr_t>(address); }

void keep(const void* address, const std::shared_ptr<Block>& block) {
  const std::scoped_lock lock(memory().mutex);
  memory().addresses.emplace(key_of(address), block);
}

void keep(Handle handle, const std::shared_ptr<Block>& block) {
  const std::scoped_lock lock(memory().mutex);
  std::erase_if(memory().by_handle, [](const auto& entry) { return entry.second.expired(); });
  memory().by_handle[handle] = block;
  memory().references.emplace(handle, block);
}

template <class Result, class Real>
hsa_status_t allocate(uint64_t pool, size_t size, Result* result, Real real) noexcept {
  const Owner owner = owner_of_pool(pool);
  if (owner.hidden) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  if (!owner.device) return real();
  gpuslice_allocation_3()->refused_at = kLongAgo;
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    const Bytes pages{(Bytes{size} + Bytes{kPage - 1}).count / kPage * kPage};
    const auto block = std::make_shared<Block>(*owner.device, pages, Charge(slice(), *owner.device, pages));
    if (!block->charge) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    const hsa_status_t status = real();
    if (status == HSA_STATUS_SUCCESS) keep(*result, block);
    return status;
  });
}

/// The holder is taken out first: once it is freed, another thread may be given the same key.
template <class Real>
hsa_status_t let_go(Holders Memory::*holders, uint64_t key, Real real) noexcept {
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    std::unique_lock lock(memory().mutex);
    auto holder = (memory().*holders).extract(key);
    lock.unlock();
    const hsa_status_t status = real();
    lock.lock();
    if (status != HSA_STATUS_SUCCESS) (memory().*holders).insert(std::move(holder));
    return status;
  });
}

std::shared_ptr<Block> block_of(Handle handle) {
  const std::scoped_lock lock(memory().mutex);
  const auto found = memory().by_handle.find(handle);
  return found != memory().by_handle.end() ? found->second.lock() : nullptr;
}

hsa_status_t hold(Holders Memory::*holders, uint64_t key, Handle handle) noexcept {
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    const std::shared_ptr<Block> block = block_of(handle);
    const std::scoped_lock lock(memory().mutex);
    if (block) (memory().*holders).emplace(key, block);
    return HSA_STATUS_SUCCESS;
  });
}

uint64_t id_of(const hsa_amd_ipc_memory_t& handle) {
  return stable_hash({reinterpret_cast<const char*>(&handle), sizeof handle}) | 1U;
}

/// Each dma-buf has an inode of its own, which is as large as its memory.
struct stat dma_buf(int fd) {
  struct stat status {};
  if (fstat(fd, &status) != 0) throw system_error("examine", "a descriptor of shared GPU memory");
  return status;
}

uint64_t id_of(int fd) { return dma_buf(fd).st_ino << 1U | 1U; }

hsa_amd_pointer_info_t info_of(const void* address) {
  hsa_amd_pointer_info_t info{.size = sizeof info};
  return next::pointer_info(address, &info, nullptr, nullptr, nullptr) == HSA_STATUS_SUCCESS ? info : decltype(info){};
}

std::shared_ptr<Block> block_of(const void* address) {
  const uint64_t key = key_of(info_of(address).agentBaseAddress);
  const std::scoped_lock lock(memory().mutex);
  const auto found = memory().addresses.find(key);
  return found != memory().addresses.end() ? found->second : nullptr;
}

/// `name` is what other processes know the memory by: an IPC handle or a descriptor.
hsa_status_t exported(auto address_or_handle, const auto& name) noexcept {
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    const std::shared_ptr<Block> block = block_of(address_or_handle);
    const std::scoped_lock lock(memory().mutex);
    if (block) block->share_as(id_of(name));
    return HSA_STATUS_SUCCESS;
  });
}

bool import_fits(auto address_or_handle, std::optional<size_t> device, Bytes size, uint64_t id) {
  if (!device) return true;
  const auto block = std::make_shared<Block>(*device, size, Charge());
  return block->share_as(id) && (keep(address_or_handle, block), true);
}

hsa_status_t imported(void* address, const auto& name, hsa_status_t (*undo)(void*)) noexcept {
  const bool fits = guarded(false, [&] {
    const hsa_amd_pointer_info_t info = info_of(address);
    return import_fits(address, owner_of(info.agentOwner).device, {info.sizeInBytes}, id_of(name));
  });
  return fits ? HSA_STATUS_SUCCESS : (undo(address), HSA_STATUS_ERROR_OUT_OF_RESOURCES);
}

}  // namespace

hsa_status_t ipc_memory_create(void* address, size_t size, hsa_amd_ipc_memory_t* handle) {
  const hsa_status_t status = next::ipc_memory_create(address, size, handle);
  return status == HSA_STATUS_SUCCESS ? exported(address, *handle) : status;
}

hsa_status_t ipc_memory_attach(const hsa_amd_ipc_memory_t* handle, size_t size, uint32_t count,
                               const hsa_agent_t* agents, void** address) {
  const hsa_status_t status = next::ipc_memory_attach(handle, size, count, agents, address);
  return status == HSA_STATUS_SUCCESS ? imported(*address, *handle, next::ipc_memory_detach) : status;
}

hsa_status_t ipc_memory_detach(void* address) {
  return let_go(&Memory::addresses, key_of(address), [&] { return next::ipc_memory_detach(address); });
}

hsa_status_t portable_export_dmabuf(const void* address, size_t size, int* fd, uint64_t* offset) {
  const hsa_status_t status = next::portable_export_dmabuf(address, size, fd, offset);
  return status == HSA_STATUS_SUCCESS ? exported(address, *fd) : status;
}

hsa_status_t interop_map_buffer(uint32_t count, hsa_agent_t* agents, int fd, uint32_t flags, size_t* size,
                                void** address, size_t* metadata_size, const void** metadata) {
  const hsa_status_t status =
      next::interop_map_buffer(count, agents, fd, flags, size, address, metadata_size, metadata);
  return status == HSA_STATUS_SUCCESS ? imported(*address, fd, next::interop_unmap_buffer) : status;
}

hsa_status_t interop_unmap_buffer(void* address) {
  return let_go(&Memory::addresses, key_of(address), [&] { return next::interop_unmap_buffer(address); });
}

hsa_status_t vmem_export_shareable_handle(int* fd, Handle handle, uint64_t flags) {
  const hsa_status_t status = next::vmem_export_shareable_handle(fd, handle, flags);
  return status == HSA_STATUS_SUCCESS ? exported(handle, *fd) : status;
}

hsa_status_t vmem_import_shareable_handle(int fd, Handle* handle) {
  if (const hsa_status_t failure = next::vmem_import_shareable_handle(fd, handle)) return failure;
  const bool fits = guarded(false, [&] {
    hsa_amd_memory_pool_t pool{};
    int type = 0;
    next::vmem_get_alloc_properties_from_handle(*handle, &pool, &type);
    const Bytes size{static_cast<uint64_t>(dma_buf(fd).st_size)};
    return import_fits(*handle, owner_of_pool(pool.handle).device, size, id_of(fd));
  });
  return fits ? HSA_STATUS_SUCCESS : (next::vmem_handle_release(*handle), HSA_STATUS_ERROR_OUT_OF_RESOURCES);
}

hsa_status_t memory_allocate(hsa_region_t region, size_t size, void** address) {
  return allocate(region.handle, size, address, [&] { return next::memory_allocate(region, size, address); });
}

hsa_status_t memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void** address) {
  return allocate(pool.handle, size, address, [&] { return next::memory_pool_allocate(pool, size, flags, address); });
}

hsa_status_t memory_free(void* address) {
  return let_go(&Memory::addresses, key_of(address), [&] { return next::memory_free(address); });
}

hsa_status_t memory_pool_free(void* address) {
  return let_go(&Memory::addresses, key_of(address), [&] { return next::memory_pool_free(address); });
}

hsa_status_t vmem_handle_create(hsa_amd_memory_pool_t pool, size_t size, int type, uint64_t flags, Handle* handle) {
  return allocate(pool.handle, size, handle, [&] { return next::vmem_handle_create(pool, size, type, flags, handle); });
}

hsa_status_t vmem_handle_release(Handle handle) {
  return let_go(&Memory::references, handle, [&] { return next::vmem_handle_release(handle); });
}

hsa_status_t vmem_map(void* address, size_t size, size_t offset, Handle handle, uint64_t flags) {
  const hsa_status_t status = next::vmem_map(address, size, offset, handle, flags);
  return status == HSA_STATUS_SUCCESS ? hold(&Memory::mappings, key_of(address), handle) : status;
}

hsa_status_t vmem_unmap(void* address, size_t size) {
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    const hsa_status_t status = next::vmem_unmap(address, size);
    const std::scoped_lock lock(memory().mutex);
    Holders& mappings = memory().mappings;
    if (status == HSA_STATUS_SUCCESS)
      mappings.erase(mappings.lower_bound(key_of(address)), mappings.lower_bound(key_of(address) + size));
    return status;
  });
}

hsa_status_t vmem_retain_alloc_handle(Handle* handle, void* address) {
  const hsa_status_t status = next::vmem_retain_alloc_handle(handle, address);
  return status == HSA_STATUS_SUCCESS ? hold(&Memory::references, *handle, *handle) : status;
}

void forget_memory() {
  const std::scoped_lock lock(memory().mutex);
  for (Holders* holders : {&memory().addresses, &memory().references, &memory().mappings}) holders->clear();
}

}  // namespace gpuslice::guest::hsa
