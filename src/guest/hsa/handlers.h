// The handlers of calls.def, which have the signatures of the calls that they replace.
#pragma once

#include "devices/hsa/hsa_api.h"

namespace gpuslice::guest::hsa {

/// hsa_amd_vmem_alloc_handle_t, which holds only this.
using Handle = uint64_t;

// view.cpp
decltype(hsa_system_get_info) system_get_info;
decltype(hsa_iterate_agents) iterate_agents;
decltype(hsa_agent_get_info) agent_get_info;
decltype(hsa_region_get_info) region_get_info;
decltype(hsa_amd_memory_pool_get_info) memory_pool_get_info;

// memory.cpp
decltype(hsa_memory_allocate) memory_allocate;
decltype(hsa_memory_free) memory_free;
decltype(hsa_amd_memory_pool_allocate) memory_pool_allocate;
decltype(hsa_amd_memory_pool_free) memory_pool_free;
hsa_status_t vmem_handle_create(hsa_amd_memory_pool_t pool, size_t size, int type, uint64_t flags, Handle* handle);
hsa_status_t vmem_handle_release(Handle handle);
hsa_status_t vmem_map(void* address, size_t size, size_t offset, Handle handle, uint64_t flags);
hsa_status_t vmem_unmap(void* address, size_t size);
hsa_status_t vmem_retain_alloc_handle(Handle* handle, void* address);
decltype(hsa_amd_ipc_memory_create) ipc_memory_create;
decltype(hsa_amd_ipc_memory_attach) ipc_memory_attach;
decltype(hsa_amd_ipc_memory_detach) ipc_memory_detach;
decltype(hsa_amd_interop_map_buffer) interop_map_buffer;
decltype(hsa_amd_interop_unmap_buffer) interop_unmap_buffer;
hsa_status_t portable_export_dmabuf(const void* address, size_t size, int* fd, uint64_t* offset);
hsa_status_t vmem_export_shareable_handle(int* fd, Handle handle, uint64_t flags);
hsa_status_t vmem_import_shareable_handle(int fd, Handle* handle);
/// Shutting the runtime down frees all that it handed out.
void forget_memory();

// queues.cpp
decltype(hsa_queue_create) queue_create;
decltype(hsa_queue_destroy) queue_destroy;
decltype(hsa_amd_queue_cu_set_mask) queue_cu_set_mask;
using QueueCallback = void (*)(hsa_status_t, hsa_queue_t*, void*);
hsa_status_t counted_queue_acquire(hsa_agent_t agent, hsa_queue_type_t type, int priority, QueueCallback callback,
                                   void* data, uint64_t flags, hsa_queue_t** queue);
hsa_status_t counted_queue_release(hsa_queue_t* queue);
hsa_status_t queue_create_batch(hsa_agent_t agent, devices::QueueRequest* requests, uint32_t count);
void forget_queues();

// Calls that are only asked.
decltype(hsa_amd_pointer_info) pointer_info;
hsa_status_t vmem_get_alloc_properties_from_handle(Handle handle, hsa_amd_memory_pool_t* pool, int* type);

/// The calls beneath ours. Set whenever the runtime starts.
namespace next {
#define CORE(name) inline constinit decltype(hsa::name)* name = nullptr;
#define AMD CORE
#define LATER(name, index) CORE(name)
#define ASKED LATER
#include "guest/hsa/calls.def"
#undef CORE
#undef AMD
#undef LATER
#undef ASKED
}  // namespace next

}  // namespace gpuslice::guest::hsa
