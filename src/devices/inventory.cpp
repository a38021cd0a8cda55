#include "devices/inventory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/posix.h"
#include "base/text.h"

namespace gpuslice {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bytes, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Uuid, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, uuid, total, apis, cpu, units, name_bytes)

namespace devices {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PciAddress, domain, bdf)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory, devices, in_use, places, cuda_library, nvml_library, opencl_loader,
                                   problems)

namespace {

using nlohmann::json;
using Steps = std::initializer_list<std::function<void(Inventory&)>>;

constexpr unsigned kDiscoverySeconds = 120;
constexpr size_t kMaxAnswer = 256 * size_t{1024};

/// Variables with these beginnings change which devices a driver shows.
constexpr std::array<std::string_view, 9> kDriverVariables{
    "LD_LIBRARY_PATH=", "OCL_ICD_", "OPENCL_", "POCL_", "RUSTICL_", "OCLGRIND_", "NVIDIA_", "ROCR_", "HSA_"};

std::string cache_path(const std::string& state_dir) {
  std::vector<std::string_view> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto begins = [&](std::string_view prefix) { return text.starts_with(prefix); };
    if (std::any_of(kDriverVariables.begin(), kDriverVariables.end(), begins)) settings.push_back(text);
  }
  std::sort(settings.begin(), settings.end());
  return fmt::format("{}/devices-v1.{}.{:016x}", state_dir, geteuid(),
                     stable_hash(fmt::format("{}", fmt::join(settings, "\n"))));
}

/// Changes with a reboot, a driver's installation, or a device that comes or goes.
std::string stamp(const Inventory& inventory) {
  std::string text;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), text);
  const char* vendors = getenv("OCL_ICD_VENDORS");
  for (const char* path :
       {"/etc/ld.so.cache", vendors != nullptr ? vendors : "/etc/OpenCL/vendors", "/dev/nvidiactl", "/dev/dri",
        "/dev/kfd", inventory.cuda_library.c_str(), inventory.nvml_library.c_str(), inventory.opencl_loader.c_str()}) {
    struct stat status {};
    stat(path, &status);
    text += fmt::format(" {}:{}.{}", status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return text;
}

json read_answer(const File& file) {
  std::vector<uint8_t> bytes(kMaxAnswer);
  bytes.resize(file.read(std::as_writable_bytes(std::span(bytes))));
  return json::from_cbor(bytes);
}

bool write_answer(const File& file, const json& answer) {
  const std::vector<uint8_t> bytes = json::to_cbor(answer);
  return file.write(std::as_bytes(std::span(bytes)));
}

[[noreturn]] void answer_in_child(const File& answer, Steps steps) {
  alarm(kDiscoverySeconds);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // some drivers chatter
  unset_device_choices();
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
  Inventory inventory;
  for (const auto& add : steps) {
    try {
      add(inventory);
    } catch (const std::exception& error) {
      inventory.problems.emplace_back(error.what());
    }
  }
  _exit(write_answer(answer, inventory) ? 0 : 1);
}

/// In a child, because drivers start threads, take memory and sometimes crash.
Inventory ask_in_child(Steps steps) {
  const File answer(memfd_create("devices", MFD_CLOEXEC));
  const auto old_handler = signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const pid_t child = answer ? fork() : -1;
  if (child == 0) answer_in_child(answer, steps);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) throw system_error("start", "a process to look for devices");
  (void)signal(SIGCHLD, old_handler);
  if (status != 0) {
    throw Error("a driver {} while listing devices; try `nvidia-smi`, `rocminfo` and `clinfo` to see which",
                WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "hung" : "crashed");
  }
  return read_answer(answer).get<Inventory>();
}

/// The HSA runtime is asked apart. It loads the system's libstdc++, and then an OpenCL driver that brings a newer
/// one cannot be loaded.
Inventory ask_drivers() {
  const Inventory hsa = ask_in_child({add_hsa_devices});
  const auto add_hsa_answer = [&](Inventory& all) {
    for (size_t i = 0; i < hsa.devices.size(); ++i) all.add(hsa.devices[i], hsa.in_use[i]);
    all.places = hsa.places;
    all.problems.insert(all.problems.end(), hsa.problems.begin(), hsa.problems.end());
  };
  return ask_in_child({add_nvidia_devices, add_hsa_answer, add_opencl_devices});
}

}  // namespace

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
  const auto place =
      std::partition_point(devices.begin(), devices.end(), [&](const Device& d) { return d.cpu <= device.cpu; });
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

}  // namespace devices
}  // namespace gpuslice
