// All memory is the host's, and takes no room until it is touched.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "machine.h"

using namespace test_hsakmt;

namespace {

struct Block {
  HsaPointerInfo info;
  std::vector<uint32_t> mapped_on;
};

std::mutex mutex;

std::map<uint64_t, Block>& blocks() {
  static auto* const all = new std::map<uint64_t, Block>;
  return *all;
}

Block* containing(const void* pointer) {
  const auto address = reinterpret_cast<uint64_t>(pointer);
  auto found = blocks().upper_bound(address);
  if (found == blocks().begin()) return nullptr;
  --found;
  return address < found->first + found->second.info.SizeInBytes ? &found->second : nullptr;
}

uint64_t free_on(uint32_t node) {
  uint64_t free = kNodes.at(node).memory;
  for (const auto& [address, block] : blocks()) {
    if (block.info.Node == node && block.info.MemFlags.ui32.Scratch == 0) free -= block.info.SizeInBytes;
  }
  return free;
}

}  // namespace

/// TEST_HSAKMT_FULL stands for GPUs that other programs have filled.
API hsaKmtAllocMemory(HSAuint32 PreferredNode, HSAuint64 SizeInBytes, HsaMemFlags MemFlags, void** MemoryAddress) {
  const std::scoped_lock lock(mutex);
  const bool full = PreferredNode != 0 && getenv("TEST_HSAKMT_FULL") != nullptr;
  if (MemFlags.ui32.Scratch == 0 && (full || SizeInBytes > free_on(PreferredNode))) return HSAKMT_STATUS_NO_MEMORY;
  *MemoryAddress =
      mmap(nullptr, SizeInBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  const auto address = reinterpret_cast<uint64_t>(*MemoryAddress);
  blocks()[address] = {{HSA_POINTER_ALLOCATED, PreferredNode, MemFlags, *MemoryAddress, address, SizeInBytes}};
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtFreeMemory(void* MemoryAddress, HSAuint64 /*SizeInBytes*/) {
  const std::scoped_lock lock(mutex);
  const auto block = blocks().extract(reinterpret_cast<uint64_t>(MemoryAddress));
  if (block.empty()) return HSAKMT_STATUS_INVALID_PARAMETER;
  munmap(MemoryAddress, block.mapped().info.SizeInBytes);
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtAvailableMemory(HSAuint32 node, HSAuint64* free) {
  const std::scoped_lock lock(mutex);
  *free = free_on(node);
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtMapMemoryToGPU(void* MemoryAddress, HSAuint64 /*MemorySizeInBytes*/, HSAuint64* AlternateVAGPU) {
  if (AlternateVAGPU != nullptr) *AlternateVAGPU = reinterpret_cast<uint64_t>(MemoryAddress);
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtMapMemoryToGPUNodes(void* MemoryAddress, HSAuint64 MemorySizeInBytes, HSAuint64* AlternateVAGPU,
                              HsaMemMapFlags /*MemMapFlags*/, HSAuint64 NumberOfNodes, HSAuint32* NodeArray) {
  const std::scoped_lock lock(mutex);
  if (Block* block = containing(MemoryAddress)) block->mapped_on.assign(NodeArray, NodeArray + NumberOfNodes);
  return hsaKmtMapMemoryToGPU(MemoryAddress, MemorySizeInBytes, AlternateVAGPU);
}

API hsaKmtQueryPointerInfo(const void* Pointer, HsaPointerInfo* PointerInfo) {
  const std::scoped_lock lock(mutex);
  const Block* block = containing(Pointer);
  *PointerInfo = {};
  if (block == nullptr) return HSAKMT_STATUS_ERROR;
  *PointerInfo = block->info;
  PointerInfo->NMappedNodes = static_cast<uint32_t>(block->mapped_on.size());
  PointerInfo->MappedNodes = block->mapped_on.data();
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtShareMemory(void* MemoryAddress, HSAuint64 SizeInBytes, HsaSharedMemoryHandle* SharedMemoryHandle) {
  const std::scoped_lock lock(mutex);
  const std::array<uint64_t, 4> fields{reinterpret_cast<uint64_t>(MemoryAddress), SizeInBytes,
                                       containing(MemoryAddress)->info.Node};
  std::memcpy(SharedMemoryHandle, fields.data(), sizeof fields);
  return HSAKMT_STATUS_SUCCESS;
}

/// The contents are not shared.
API hsaKmtRegisterSharedHandle(const HsaSharedMemoryHandle* SharedMemoryHandle, void** MemoryAddress,
                               HSAuint64* SizeInBytes) {
  std::array<uint64_t, 4> fields{};
  std::memcpy(fields.data(), SharedMemoryHandle, sizeof fields);
  return hsaKmtAllocMemory(static_cast<HSAuint32>(fields[2]), *SizeInBytes = fields[1], {}, MemoryAddress);
}

/// A file of that size, which holds the number of the node.
API hsaKmtExportDMABufHandle(void* address, HSAuint64 size, int* fd, HSAuint64* offset) {
  const std::scoped_lock lock(mutex);
  const HSAuint32 node = containing(address)->info.Node;
  *fd = memfd_create("dma-buf", MFD_CLOEXEC);
  *offset = 0;
  const bool made = write(*fd, &node, sizeof node) > 0 && ftruncate(*fd, static_cast<off_t>(size)) == 0;
  return made ? HSAKMT_STATUS_SUCCESS : HSAKMT_STATUS_ERROR;
}

API hsaKmtRegisterGraphicsHandleToNodes(HSAuint64 GraphicsResourceHandle, HsaGraphicsResourceInfo* GraphicsResourceInfo,
                                        HSAuint64 /*NumberOfNodes*/, HSAuint32* /*NodeArray*/) {
  const int fd = static_cast<int>(GraphicsResourceHandle);
  HSAuint32 node = 0;
  if (pread(fd, &node, sizeof node, 0) <= 0) return HSAKMT_STATUS_INVALID_PARAMETER;
  *GraphicsResourceInfo = {.SizeInBytes = static_cast<HSAuint64>(lseek(fd, 0, SEEK_END))};
  // Newer headers call it NodeId.
  GraphicsResourceInfo->Reserved = node;
  return hsaKmtAllocMemory(node, GraphicsResourceInfo->SizeInBytes, {}, &GraphicsResourceInfo->MemoryAddress);
}
