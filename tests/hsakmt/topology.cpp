// The nodes, their memory and their links.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "machine.h"

using namespace test_hsakmt;

namespace {

std::vector<HsaIoLinkProperties> links_of(uint32_t from) {
  std::vector<HsaIoLinkProperties> links;
  for (uint32_t to = 0; to < kNodes.size(); ++to) {
    if (to == from) continue;
    if (to == 0 || from == 0) {
      links.push_back({.IoLinkType = HSA_IOLINKTYPE_PCIEXPRESS, .NodeFrom = from, .NodeTo = to, .Weight = 20});
    } else if (kNodes[from].hive == kNodes[to].hive) {
      links.push_back({.IoLinkType = HSA_IOLINK_TYPE_XGMI, .NodeFrom = from, .NodeTo = to, .Weight = 15});
    }
  }
  return links;
}

}  // namespace

API hsaKmtOpenKFD() { return HSAKMT_STATUS_SUCCESS; }

API hsaKmtGetVersion(HsaVersionInfo* VersionInfo) {
  *VersionInfo = {1, 15};
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtAcquireSystemProperties(HsaSystemProperties* SystemProperties) {
  *SystemProperties = {.NumNodes = kNodes.size()};
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtGetNodeProperties(HSAuint32 NodeId, HsaNodeProperties* NodeProperties) {
  const Node& node = kNodes.at(NodeId);
  HsaNodeProperties& it = *NodeProperties = {};
  std::copy(node.name.begin(), node.name.end(), it.MarketingName);
  it.NumIOLinks = static_cast<uint32_t>(links_of(NodeId).size());
  it.NumMemoryBanks = NodeId == 0 ? 1 : 3;
  it.NumCPUCores = NodeId == 0 ? 2 : 0;
  if (NodeId == 0) return HSAKMT_STATUS_SUCCESS;
  it.NumSIMDPerCU = it.NumShaderBanks = 4;
  it.NumArrays = 1;
  it.NumCUPerArray = node.units / it.NumShaderBanks;
  it.NumFComputeCores = node.units * it.NumSIMDPerCU;
  it.MaxWavesPerSIMD = 10;
  it.WaveFrontSize = it.LDSSizeInKB = 64;
  it.MaxSlotsScratchCU = 32;
  it.EngineId.ui32 = {.uCode = 500, .Major = 9, .Minor = 0, .Stepping = 0};
  it.Capability.ui32.DoorbellType = 2;
  it.Capability.ui32.SVMAPISupported = 1;
  it.VendorId = 0x1002;
  it.LocationId = (0x40 + NodeId) << 8U;
  it.LocalMemSize = node.memory;
  it.HiveID = node.hive;
  it.UniqueID = node.unique_id;
  it.NumSdmaEngines = 2;
  it.Reserved[0] = 1;  // NumXcc, in later headers
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtGetNodeMemoryProperties(HSAuint32 NodeId, HSAuint32 NumBanks, HsaMemoryProperties* MemoryProperties) {
  const std::array<std::pair<HSA_HEAPTYPE, uint64_t>, 3> banks{{
      {NodeId == 0 ? HSA_HEAPTYPE_SYSTEM : HSA_HEAPTYPE_FRAME_BUFFER_PUBLIC, kNodes.at(NodeId).memory},
      {HSA_HEAPTYPE_GPU_LDS, 65536},
      {HSA_HEAPTYPE_GPU_SCRATCH, 4 * kGiB},
  }};
  for (uint32_t i = 0; i < NumBanks; ++i) {
    MemoryProperties[i] = {.HeapType = banks.at(i).first, .VirtualBaseAddress = uint64_t{i} << 48U};
    MemoryProperties[i].SizeInBytes = banks.at(i).second;
  }
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtGetNodeIoLinkProperties(HSAuint32 NodeId, HSAuint32 NumIoLinks, HsaIoLinkProperties* IoLinkProperties) {
  std::copy_n(links_of(NodeId).begin(), NumIoLinks, IoLinkProperties);
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtGetClockCounters(HSAuint32 /*NodeId*/, HsaClockCounters* Counters) {
  const uint64_t now = ticks();
  *Counters = {now, now, now, 1'000'000'000};
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtGetXNACKMode(HSAint32* enable) {
  *enable = 0;
  return HSAKMT_STATUS_SUCCESS;
}
