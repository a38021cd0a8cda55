// Charges what is allocated from the pools of the slice's GPUs.
#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "base/text.h"
#include "guest/hsa/handlers.h"
#include "guest/hsa/view.h"
#include "guest/per_process.h"

namespace gpuslice::guest::hsa {
namespace {

constexpr uint64_t kPage = 4096;

/// Memory lasts until its last holder lets go: an address, a reference to a handle, or a mapping.
using Holders = std::multimap<uint64_t, std::shared_ptr<Charge>>;

struct Memory {
  std::mutex mutex;
  Holders addresses;
  Holders references;
  Holders mappings;
  /// Finds a handle's charge while any holder has it.
  std::map<Handle, std::weak_ptr<Charge>> by_handle;
  /// By address: what this process has offered to others, and what it has attached of theirs.
  std::multimap<uint64_t, SharedBlock> shared;
};

Memory& memory() { return PerProcess<Memory>::get(); }

uint64_t key_of(const void* address) { return reinterpret_cast<uintptr_t>(address); }
uint64_t key_of(Handle handle) { return handle; }

template <class Result, class Real>
hsa_status_t allocate(uint64_t pool, size_t size, Result* result, Real real) noexcept {
  const Owner owner = owner_of_pool(pool);
  if (owner.hidden) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  if (!owner.device) return real();
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    const Bytes pages{(Bytes{size} + Bytes{kPage - 1}).count / kPage * kPage};
    const auto charge = std::make_shared<Charge>(slice(), *owner.device, pages);
    if (!*charge) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    const hsa_status_t status = real();
    if (status != HSA_STATUS_SUCCESS) return status;
    const std::scoped_lock lock(memory().mutex);
    if constexpr (std::is_same_v<Result, Handle>) {
      std::erase_if(memory().by_handle, [](const auto& entry) { return entry.second.expired(); });
      memory().by_handle[*result] = charge;
    }
    (std::is_same_v<Result, Handle> ? memory().references : memory().addresses).emplace(key_of(*result), charge);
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

hsa_status_t hold(Holders Memory::*holders, uint64_t key, Handle handle) noexcept {
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    const std::scoped_lock lock(memory().mutex);
    const auto found = memory().by_handle.find(handle);
    if (found != memory().by_handle.end()) (memory().*holders).emplace(key, found->second.lock());
    return HSA_STATUS_SUCCESS;
  });
}

/// The allocation at an address, if it is on one of the slice's GPUs.
std::optional<std::pair<uint64_t, SharedBlock>> block_at(void* address, const hsa_amd_ipc_memory_t& handle) {
  hsa_amd_pointer_info_t info{.size = sizeof info};
  if (next::pointer_info(address, &info, nullptr, nullptr, nullptr) != HSA_STATUS_SUCCESS) return std::nullopt;
  const std::optional<size_t> device = owner_of(info.agentOwner).device;
  if (!device) return std::nullopt;
  const uint64_t id = stable_hash({reinterpret_cast<const char*>(&handle), sizeof handle}) | 1U;
  return std::pair(key_of(address), SharedBlock{*device, id, {info.sizeInBytes}});
}

void unshare(const void* address, bool imported) noexcept {
  guarded(false, [&] {
    const std::scoped_lock lock(memory().mutex);
    for (auto [each, end] = memory().shared.equal_range(key_of(address)); each != end;) {
      slice().let_go(each->second);
      each = memory().shared.erase(each);
      if (imported) break;  // each attachment is detached by itself
    }
    return true;
  });
}

}  // namespace

hsa_status_t pointer_info(const void* address, hsa_amd_pointer_info_t* info, void* (*allocate)(size_t), uint32_t* count,
                          hsa_agent_t** agents) {
  return next::pointer_info(address, info, allocate, count, agents);
}

hsa_status_t ipc_memory_create(void* address, size_t size, hsa_amd_ipc_memory_t* handle) {
  if (const hsa_status_t failure = next::ipc_memory_create(address, size, handle)) return failure;
  return guarded(HSA_STATUS_ERROR_OUT_OF_RESOURCES, [&] {
    const auto found = block_at(address, *handle);
    const std::scoped_lock lock(memory().mutex);
    const auto [first, end] = memory().shared.equal_range(key_of(address));
    const auto is_known = [&](const auto& entry) { return entry.second.id == found->second.id; };
    if (found && std::none_of(first, end, is_known) && slice().hold(found->second)) memory().shared.insert(*found);
    return HSA_STATUS_SUCCESS;
  });
}

hsa_status_t ipc_memory_attach(const hsa_amd_ipc_memory_t* handle, size_t size, uint32_t count,
                               const hsa_agent_t* agents, void** address) {
  if (const hsa_status_t failure = next::ipc_memory_attach(handle, size, count, agents, address)) return failure;
  const bool fits = guarded(false, [&] {
    auto found = block_at(*address, *handle);
    if (!found) return true;
    found->second.imported = true;
    if (!slice().hold(found->second)) return false;
    const std::scoped_lock lock(memory().mutex);
    return memory().shared.insert(*found), true;
  });
  return fits ? HSA_STATUS_SUCCESS : (next::ipc_memory_detach(*address), HSA_STATUS_ERROR_OUT_OF_RESOURCES);
}

hsa_status_t ipc_memory_detach(void* address) { return unshare(address, true), next::ipc_memory_detach(address); }

hsa_status_t memory_allocate(hsa_region_t region, size_t size, void** address) {
  return allocate(region.handle, size, address, [&] { return next::memory_allocate(region, size, address); });
}

hsa_status_t memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void** address) {
  return allocate(pool.handle, size, address, [&] { return next::memory_pool_allocate(pool, size, flags, address); });
}

hsa_status_t memory_free(void* address) {
  unshare(address, false);
  return let_go(&Memory::addresses, key_of(address), [&] { return next::memory_free(address); });
}

hsa_status_t memory_pool_free(void* address) {
  unshare(address, false);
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
  for (const auto& [address, block] : std::exchange(memory().shared, {})) slice().let_go(block);
}

}  // namespace gpuslice::guest::hsa
