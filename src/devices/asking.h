// Asks the drivers for their devices, in processes of their own: they start threads, take memory and sometimes crash.
#pragma once

#include <nlohmann/json.hpp>

#include "base/posix.h"
#include "devices/inventory.h"

namespace gpuslice {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bytes, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Uuid, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, uuid, total, apis, cpu, units, name_bytes, pci, dies)

namespace devices {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PciAddress, domain, bdf)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory, devices, in_use, places, cuda_library, nvml_library, amdsmi_library,
                                   opencl_loader, problems)

nlohmann::json read_answer(const File& file);
bool write_answer(const File& file, const nlohmann::json& answer);

/// A broken driver costs only its own devices.
Inventory ask_drivers();

}  // namespace devices
}  // namespace gpuslice
