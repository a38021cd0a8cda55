// Where a slice's files lie, and how its processes show that it is alive.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/posix.h"

namespace gpuslice {

// Names in a directory of guests.
constexpr std::string_view kPreloadName = "libgpuslice.so";
constexpr std::string_view kLayerName = "libgpuslice-opencl.so";
constexpr std::string_view kToolName = "libgpuslice-hsa.so";
constexpr std::string_view kVulkanName = "libgpuslice-vulkan.so";
/// Where a Vulkan loader looks, in each directory of XDG_CONFIG_DIRS.
constexpr std::string_view kManifestName = "vulkan/implicit_layer.d/gpuslice.json";
constexpr std::string_view kCudaName = "libcuda.so.1";
constexpr std::string_view kNvmlName = "libnvidia-ml.so.1";
constexpr std::string_view kAmdSmiName = "libgpuslice-amdsmi.so";
constexpr std::string_view kLoaderName = "libOpenCL.so.1";
/// An image's own, newer, CUDA driver. In a container, the stand-in finds the real one through `lib/compat`, if that is
/// on the search path, or else through `lib/node`.
constexpr const char* kCompatDriver = "/usr/local/cuda/compat/libcuda.so.1";
/// How the name of a directory of guests starts, unless it is a slice's own `lib`.
constexpr std::string_view kGuestsPrefix = "guests.";

/// Where a container sees the state directory, with only its own slice in it.
constexpr std::string_view kContainerStateDir = "/.gpuslice";
/// Where it sees all of that directory, if its slice can have no limit.
constexpr std::string_view kContainerNeighbours = "/.gpuslice/neighbours";

/// A directory of guests, and those inside it.
void make_guest_directories(const std::string& path);

/// A directory named slice.<id>, in the state directory or in the slice that it narrows.
class SliceDir {
 public:
  static constexpr size_t kMaxDepth = 8;

  SliceDir(const std::string& within, uint64_t id);
  /// Nothing if the path is not named like a slice's directory.
  static std::optional<SliceDir> at(std::string_view path);

  static std::optional<uint64_t> id_in_name(std::string_view name);
  /// Those directly inside a directory.
  static std::vector<SliceDir> all_in(const std::string& path);

  [[nodiscard]] uint64_t id() const { return id_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string record() const { return path_ + "/record"; }
  [[nodiscard]] std::string ledger() const { return path_ + "/ledger"; }
  /// A container may run as any user, so its ledger is open to all, in a directory that only its maker can enter. On
  /// the host, `ledger` is then a copy.
  [[nodiscard]] std::string private_dir() const { return path_ + "/private"; }
  [[nodiscard]] std::string private_ledger() const { return private_dir() + "/ledger"; }
  [[nodiscard]] std::string trace() const { return path_ + "/trace"; }
  [[nodiscard]] std::string lib() const { return path_ + "/lib"; }
  /// This slice, then each that encloses it.
  [[nodiscard]] std::vector<SliceDir> lineage() const;
  [[nodiscard]] std::string state_dir() const;

  /// A process is a member while it holds a lock on its own byte of the outermost slice's record.
  [[nodiscard]] const std::string& membership_file() const { return membership_file_; }
  /// Takes this process's lock on that file, newly opened; empty on failure. Safe between vfork and exec.
  [[nodiscard]] File join(File file) const noexcept;
  /// The processes of this slice, without those of slices inside it, as their own PID namespaces number them.
  [[nodiscard]] std::vector<pid_t> members() const;
  /// With them.
  [[nodiscard]] std::set<pid_t> all_members() const;
  /// Whether it, or a slice inside it, has any.
  [[nodiscard]] bool running() const;

 private:
  [[nodiscard]] off_t first_byte() const;

  std::string path_;
  std::string membership_file_;
  uint64_t id_;
};

}  // namespace gpuslice
