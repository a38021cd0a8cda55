// The machine's devices, and the libraries that reach them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/device.h"
#include "devices/pci.h"

namespace gpuslice::devices {

struct Inventory {
  /// Each physical device once: GPUs first, NVIDIA's in the order of nvidia-smi. Those that only Vulkan has are last.
  std::vector<Device> devices;
  /// For each device, the memory that its driver says is in use; zero if it does not say.
  std::vector<Bytes> in_use;
  /// Of the HSA devices, by their IDs.
  std::map<std::string, PciAddress> places;
  /// Paths; empty where there is none.
  std::string cuda_library;
  std::string nvml_library;
  std::string amdsmi_library;
  /// A loader that supports layers, if the one that programs would find first does not.
  std::string opencl_loader;
  /// Why a driver that is installed gave no devices.
  std::vector<std::string> problems;

  struct StandIn {
    std::string_view name;
    /// The name by which it depends on the real library, and where that is.
    std::string_view link;
    std::string real;
  };
  /// Those whose real libraries are installed.
  [[nodiscard]] std::vector<StandIn> stand_ins() const;

  /// Merges it with the same device as another API showed it.
  void add(const Device& device, Bytes used);
};

// One for each API. They load drivers, so they run only in `discover`'s child processes.
void add_nvidia_devices(Inventory& inventory);
void add_hsa_devices(Inventory& inventory);
void add_opencl_devices(Inventory& inventory);
void add_vulkan_devices(Inventory& inventory);

/// For the start of `main`: discovery starts the program again to ask each driver, and then this does not return.
void answer_if_asked(std::span<char*> arguments);

/// Removes the variables with which a job chooses among the devices that `gpuslice devices` lists.
void unset_device_choices();

/// Asks the drivers, and keeps the answer in `state_dir`.
Inventory discover(const std::string& state_dir);

/// This user's last answer, if nothing that it depends on has changed: drivers take a while to start.
Inventory recall_or_discover(const std::string& state_dir);

}  // namespace gpuslice::devices
