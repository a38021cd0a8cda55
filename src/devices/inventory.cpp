#include "devices/inventory.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/posix.h"
#include "base/text.h"
#include "devices/asking.h"
#include "state/slice_dir.h"

namespace gpuslice::devices {
namespace {

using nlohmann::json;

/// Variables with these beginnings change which devices a driver shows.
constexpr std::array<std::string_view, 10> kDriverVariables{
    "LD_LIBRARY_PATH=", "OCL_ICD_", "OPENCL_", "POCL_", "RUSTICL_", "OCLGRIND_", "NVIDIA_", "ROCR_", "HSA_", "VK_"};

/// Changes when a release describes the same devices differently.
constexpr std::string_view kAnswerRevision = " 3";
/// For each user.
constexpr size_t kMostAnswers = 8;

std::string cache_prefix() { return fmt::format("devices-v1.{}.", geteuid()); }

void remove_oldest_answers(const std::string& state_dir) {
  std::vector<std::pair<std::filesystem::file_time_type, std::string>> answers;
  std::error_code gone;
  for (const std::string& name : names_in(state_dir, cache_prefix())) {
    const std::string path = fmt::format("{}/{}", state_dir, name);
    answers.emplace_back(std::filesystem::last_write_time(path, gone), path);
  }
  std::ranges::sort(answers);
  for (size_t i = 0; i + kMostAnswers < answers.size(); ++i) unlink(answers[i].second.c_str());
}

/// A batch system's cgroup closes the GPUs that a job was not given, and the drivers then number the rest afresh.
std::string closed_devices() {
  std::string closed;
  for (const auto& [directory, prefix] : {std::pair("/dev", "nvidia"), {"/dev/dri", "renderD"}}) {
    for (const std::string& name : names_in(directory, prefix)) {
      if (access(fmt::format("{}/{}", directory, name).c_str(), R_OK | W_OK) != 0) closed += " " + name;
    }
  }
  return closed;
}

std::string cache_path(const std::string& state_dir) {
  std::vector<std::string_view> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto begins = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (std::any_of(kDriverVariables.begin(), kDriverVariables.end(), begins)) settings.push_back(text);
  }
  std::sort(settings.begin(), settings.end());
  return fmt::format("{}/{}{:016x}", state_dir, cache_prefix(),
                     stable_hash(fmt::format("{}", fmt::join(settings, "\n")) + closed_devices()));
}

/// Changes with a reboot, a driver's installation, or a device that comes or goes.
std::string stamp(const Inventory& inventory) {
  std::string text;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), text);
  text += kAnswerRevision;
  const char* vendors = getenv("OCL_ICD_VENDORS");
  for (const char* path :
       {"/etc/ld.so.cache", vendors != nullptr ? vendors : "/etc/OpenCL/vendors", "/dev/nvidiactl", "/dev/dri",
        "/dev/kfd", "/etc/vulkan/icd.d", "/usr/share/vulkan/icd.d", inventory.cuda_library.c_str(),
        inventory.nvml_library.c_str(), inventory.opencl_loader.c_str()}) {
    struct stat status {};
    stat(path, &status);
    text += fmt::format(" {}:{}.{}", status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return text;
}

}  // namespace

std::vector<Inventory::StandIn> Inventory::stand_ins() const {
  std::vector<StandIn> all{{kCudaName, GPUSLICE_REAL_CUDA, cuda_library},
                           {kNvmlName, GPUSLICE_REAL_NVML, nvml_library},
                           {kAmdSmiName, GPUSLICE_REAL_AMDSMI, amdsmi_library}};
  std::erase_if(all, [](const StandIn& each) { return each.real.empty(); });
  return all;
}

void unset_device_choices() {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}) unsetenv(name);
}

void Inventory::add(const Device& device, Bytes used) {
  const auto same =
      std::find_if(devices.begin(), devices.end(), [&](const Device& d) { return d.uuid == device.uuid; });
  if (same != devices.end()) {
    same->apis |= device.apis;
    return;
  }
  const auto place = std::partition_point(devices.begin(), devices.end(),
                                          [&](const Device& d) { return d.cpu == 0 || device.cpu != 0; });
  in_use.insert(in_use.begin() + (place - devices.begin()), used);
  devices.insert(place, device);
}

Inventory discover(const std::string& state_dir) {
  Inventory inventory = ask_drivers();
  // The answer is only a cache: if it cannot be kept, the next command asks again.
  const std::string path = cache_path(state_dir);
  const std::string draft = fmt::format("{}.{}", path, getpid());
  const bool kept =
      inventory.problems.empty() && !inventory.devices.empty() &&
      write_answer(File::try_create(draft, 0600), {{"stamp", stamp(inventory)}, {"inventory", inventory}}) &&
      rename(draft.c_str(), path.c_str()) == 0;
  if (!kept) {
    unlink(draft.c_str());
    unlink(path.c_str());
  }
  remove_oldest_answers(state_dir);
  return inventory;
}

Inventory recall_or_discover(const std::string& state_dir) {
  // It names libraries to load, so it must be this user's own.
  const File file = File::try_open(cache_path(state_dir).c_str(), O_RDONLY);
  if (!file || file.owner() != geteuid()) return discover(state_dir);
  try {
    const json answer = read_answer(file);
    auto inventory = answer.at("inventory").get<Inventory>();
    if (answer.at("stamp") == stamp(inventory)) return inventory;
  } catch (const json::exception&) {
    return discover(state_dir);
  }
  return discover(state_dir);
}

}  // namespace gpuslice::devices
