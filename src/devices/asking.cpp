#include "devices/asking.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/program.h"
#include "base/text.h"

namespace gpuslice::devices {
namespace {

using nlohmann::json;

constexpr unsigned kDiscoverySeconds = 120;
constexpr size_t kMaxAnswer = 256 * size_t{1024};
/// The name under which this program is started to answer. Its standard input has the inventory so far, and takes the
/// new one.
constexpr std::string_view kAnswerer = "gpuslice-discovery";

/// Without a profiler that is around us. It is there for the command, and hangs in a process that we have forked.
std::vector<std::string> own_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view value = *entry;
    const std::string_view name = take_item(value, "=");
    if (name.find("INJECTION") != std::string_view::npos) continue;
    std::string& kept = entries.emplace_back(name == "LD_PRELOAD" ? "LD_PRELOAD=" : *entry);
    while (name == "LD_PRELOAD" && !value.empty()) {
      const std::string_view library = take_item(value, ": ");
      if (lower(base_name(library)).find("injection") == std::string::npos) kept += std::string(library) + ":";
    }
  }
  return entries;
}

/// Returns what went wrong, if anything did. `vendors` replaces the directory of OpenCL drivers, unless it is empty.
std::optional<std::string_view> ask_in_child(Inventory& inventory, Api api, std::string vendors = "") {
  const File answer(memfd_create("devices", 0));
  std::string name(kAnswerer);
  std::string which(to_string(api));
  const std::array<char*, 4> arguments{name.data(), which.data(), vendors.data()};
  const std::vector<std::string> entries = own_environment();
  const std::vector<char*> environment = pointers_to(entries);

  const auto old_handler = signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  // By system calls, since a profiler's hooks in fork and exec would put it back.
  const auto child = static_cast<pid_t>(write_answer(answer, inventory) ? syscall(SYS_fork) : -1);
  if (child == 0) {
    syscall(SYS_dup2, answer.fd(), STDIN_FILENO);
    syscall(SYS_execve, "/proc/self/exe", arguments.data(), environment.data());
    syscall(SYS_exit_group, 1);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) throw system_error("start", "a process to look for devices");
  (void)signal(SIGCHLD, old_handler);
  if (status != 0) return WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "hung" : "crashed";
  inventory = read_answer(answer).get<Inventory>();
  return std::nullopt;
}

void ask_driver(Inventory& inventory, std::string_view driver, Api api, const std::string& vendors = "") {
  if (const auto failure = ask_in_child(inventory, api, vendors))
    inventory.problems.push_back(fmt::format("{} {} while listing its devices, which are left out", driver, *failure));
}

/// A loader starts all of its drivers at once, so each is given to it in a directory of its own.
void ask_opencl_drivers_apart(Inventory& inventory, std::string_view failure) {
  namespace fs = std::filesystem;
  const size_t known = inventory.problems.size();
  const char* vendors = getenv("OCL_ICD_VENDORS");
  std::error_code none;
  const std::set<fs::path> files(fs::directory_iterator(vendors != nullptr ? vendors : "/etc/OpenCL/vendors", none),
                                 {});
  for (const fs::path& file : files) {
    std::string alone = fs::temp_directory_path() / "gpuslice-XXXXXX";
    if (file.extension() != ".icd" || mkdtemp(alone.data()) == nullptr) continue;
    fs::create_symlink(fs::absolute(file), alone / file.filename());
    ask_driver(inventory, "the OpenCL driver of " + printable(file.string()), kOpenCl, alone + "/");
    fs::remove_all(alone);
  }
  if (inventory.problems.size() == known)
    inventory.problems.push_back(
        fmt::format("an OpenCL driver {} while listing devices; `clinfo` may show which", failure));
}

}  // namespace

json read_answer(const File& file) {
  std::vector<uint8_t> bytes(kMaxAnswer);
  bytes.resize(file.read(std::as_writable_bytes(std::span(bytes))));
  return json::from_cbor(bytes);
}

bool write_answer(const File& file, const json& answer) {
  const std::vector<uint8_t> bytes = json::to_cbor(answer);
  return file.write(std::as_bytes(std::span(bytes)));
}

// The HSA runtime loads the system's libstdc++, after which an OpenCL driver that brings a newer one cannot be loaded.
Inventory ask_drivers() {
  Inventory inventory;
  ask_driver(inventory, "NVIDIA's driver", kCuda);
  ask_driver(inventory, "the HSA runtime", kHsa);
  if (const auto failure = ask_in_child(inventory, kOpenCl)) ask_opencl_drivers_apart(inventory, *failure);
  ask_driver(inventory, "a Vulkan driver", kVulkan);
  return inventory;
}

void answer_if_asked(std::span<char*> arguments) {
  if (arguments.size() != 3 || arguments[0] != kAnswerer) return;
  alarm(kDiscoverySeconds);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // some drivers chatter
  unset_device_choices();
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
  if (*arguments[2] != '\0') setenv("OCL_ICD_VENDORS", arguments[2], 1);
  const File answer(STDIN_FILENO);
  auto inventory = read_answer(answer).get<Inventory>();
  try {
    const Api api = parse_api(arguments[1]);
    if (api == kCuda) add_nvidia_devices(inventory);
    if (api == kHsa) add_hsa_devices(inventory);
    if (api == kOpenCl) add_opencl_devices(inventory);
    if (api == kVulkan) add_vulkan_devices(inventory);
  } catch (const std::exception& error) {
    inventory.problems.emplace_back(error.what());
  }
  _exit(write_answer(answer, inventory) ? 0 : 1);
}

}  // namespace gpuslice::devices
