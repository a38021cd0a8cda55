#include "guest/process/slice_paths.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <vector>

#include "base/text.h"
#include "guest/slice.h"
#include "state/environment.h"

namespace gpuslice::guest {
namespace {

std::string_view value_of(std::string_view name) {
  const char* value = variable_in(environ, name);
  return value != nullptr ? value : "";
}

uid_t owner_of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? status.st_uid : static_cast<uid_t>(-1);
}

/// The descriptor that kept the slice alive across exec.
constinit int hold = -1;

/// In a container the guests lie in the slice's directory, so no variable can lead out of it.
std::optional<SliceDir> find_slice(const std::string& lib) {
  const std::optional<SliceDir> around = SliceDir::at(dir_name(lib));
  const std::optional<SliceDir> named = SliceDir::at(value_of(kSliceVariable));
  return named && (!around || named->path().starts_with(around->path())) ? named : around;
}

const SlicePaths* find_slice_paths() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&find_slice_paths), &self) == 0) return nullptr;
  const std::string lib(dir_name(self.dli_fname));
  const std::optional<SliceDir> dir = find_slice(lib);
  if (!dir) return nullptr;
  const int saved = errno;
  const auto* found = new SlicePaths{*dir, Libraries(lib), SliceFiles(*dir, value_of(kFilesVariable))};
  const std::string_view number = value_of(kHoldVariable);
  std::from_chars(number.begin(), number.end(), hold);
  reveal_devices(environ);

  // For programs that are started past our hooks. The entry is changed in place, since bash has a setenv of its own.
  static const auto* const files =
      new std::string(fmt::format("{}={}", kFilesVariable, SliceFiles::Handover(found->files, false).text()));
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(std::string_view(*files).substr(0, kFilesVariable.size() + 1)))
      *entry = const_cast<char*>(files->c_str());
  }
  errno = saved;
  return found;
}

/// Holds this process's lock. A forked child inherits its parent's until it has its own.
constinit void* membership = nullptr;

void join() {
  const int saved = errno;
  const File file = slice_paths()->join();
  void* const mapped = file ? mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.fd(), 0) : MAP_FAILED;
  if (mapped != MAP_FAILED) {
    if (membership != nullptr) munmap(membership, 1);
    membership = mapped;
  }
  errno = saved;
}

/// Slurm's commands send their environment to other nodes, where this slice does not exist.
void keep_slice_from_slurm() {
  const std::string_view program = program_invocation_short_name;
  if (program != "srun" && program != "sbatch" && program != "salloc") return;
  static auto* const room = new std::vector<char*>(confined_size(environ, {}));
  environ = release(environ, *room);
}

[[gnu::constructor]] void on_load() {
  if (slice_paths() == nullptr) return;
  const int saved = errno;
  join();
  // A program that we were not loaded into may have passed the variable on and reused the number.
  if (hold >= 0 && FileId::of(hold) == slice_paths()->files.levels().back().record->trail().id) close(hold);
  pthread_atfork(nullptr, nullptr, join);
  keep_slice_from_slurm();
  errno = saved;
}

}  // namespace

Libraries::Libraries(std::string dir)
    : preload(fmt::format("{}/{}", dir, kPreloadName)),
      layer(fmt::format("{}/{}", dir, kLayerName)),
      cuda(fmt::format("{}/{}", dir, kCudaName)),
      nvml(fmt::format("{}/{}", dir, kNvmlName)),
      amdsmi(fmt::format("{}/{}", dir, kAmdSmiName)),
      loader(fmt::format("{}/{}", dir, kLoaderName)),
      vulkan(fmt::format("{}/{}", dir, kVulkanName)),
      dir_(std::move(dir)),
      owner_(owner_of(dir_)) {}

bool Libraries::has(const std::string& path) const noexcept {
  // A user namespace renumbers the owner, but leaves it the slice's.
  const uid_t owner = owner_of(dir_);
  struct stat record {};
  const bool ours =
      owner == owner_ || (fstat(slice_paths()->files.levels().back().record->try_open(O_PATH).fd(), &record) == 0 &&
                          owner == record.st_uid);
  return ours && access(path.c_str(), R_OK) == 0;
}

const SlicePaths* slice_paths() noexcept {
  static const SlicePaths* const found = guarded<const SlicePaths*>(nullptr, find_slice_paths);
  return found;
}

bool restore_environment() noexcept {
  const SlicePaths* slice = slice_paths();
  if (slice == nullptr) return true;
  return guarded(false, [&] {
    const bool present = slice->libraries.has(slice->libraries.preload);
    const SliceFiles::Handover files(slice->files, false);
    const Confinement confinement{slice->dir.path(), present ? std::string_view(slice->libraries.dir()) : "",
                                  files.text()};
    std::vector<char*> room(confined_size(environ, confinement));
    for (const std::string_view entry : std::span(confine(environ, confinement, room), kGuestVariables)) {
      const std::string name(entry.substr(0, entry.find('=')));
      const char* wanted = entry.data() + name.size() + 1;
      const char* now = getenv(name.c_str());
      if (now == nullptr || std::strcmp(now, wanted) != 0) setenv(name.c_str(), wanted, 1);
    }
    return present;
  });
}

void prepare_for_hsa() noexcept {
  if (slice_paths() == nullptr) return;
  restore_environment();
  setenv("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1", 1);
}

}  // namespace gpuslice::guest

const char* gpuslice_slice_dir() noexcept {
  const auto* slice_paths = gpuslice::guest::slice_paths();
  return slice_paths != nullptr ? slice_paths->dir.path().c_str() : nullptr;
}

gpuslice::SliceKind gpuslice_slice_kind() noexcept {
  const auto* slice_paths = gpuslice::guest::slice_paths();
  return slice_paths != nullptr ? slice_paths->files.kind() : gpuslice::SliceKind::kCommand;
}

const char* gpuslice_lib_dir() noexcept {
  const auto* slice_paths = gpuslice::guest::slice_paths();
  return slice_paths != nullptr ? slice_paths->libraries.dir().c_str() : nullptr;
}

/// For a program with AddressSanitizer that starts with no ASAN_OPTIONS, as a container's first one does.
GPUSLICE_EXPORT __attribute__((no_sanitize("address"))) const char* asan_options() __asm__("__asan_default_options");
const char* asan_options() { return "verify_asan_link_order=0"; }
