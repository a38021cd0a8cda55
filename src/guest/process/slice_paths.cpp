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

const SlicePaths* find_slice_paths() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&find_slice_paths), &self) == 0) return nullptr;
  const std::string lib(dir_name(self.dli_fname));
  const auto dir = SliceDir::at(dir_name(lib));
  if (!dir) return nullptr;
  const auto in_lib = [&](std::string_view name) { return lib + "/" + std::string(name); };
  return new SlicePaths{*dir, lib, in_lib(kCudaName), in_lib(kNvmlName), in_lib(kLoaderName)};
}

/// Holds this process's lock. A forked child inherits its parent's until it has its own.
constinit void* membership = nullptr;

void join() {
  const int saved = errno;
  const File file = slice_paths()->dir.join();
  void* const mapped = file ? mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.fd(), 0) : MAP_FAILED;
  if (mapped != MAP_FAILED) {
    if (membership != nullptr) munmap(membership, 1);
    membership = mapped;
  }
  errno = saved;
}

void close_hold() {
  const char* value = getenv(kHoldVariable);
  if (value == nullptr) return;
  int fd = -1;
  std::from_chars(value, value + std::strlen(value), fd);
  struct stat held {};
  struct stat expected {};
  // A program that we were not loaded into may have passed the variable on and reused the number.
  if (fstat(fd, &held) == 0 && stat(slice_paths()->dir.membership_file().c_str(), &expected) == 0 &&
      held.st_dev == expected.st_dev && held.st_ino == expected.st_ino) {
    close(fd);
  }
  unsetenv(kHoldVariable);
}

[[gnu::constructor]] void on_load() {
  if (slice_paths() == nullptr) return;
  const int saved = errno;
  join();
  close_hold();
  pthread_atfork(nullptr, nullptr, join);
  errno = saved;
}

}  // namespace

const SlicePaths* slice_paths() noexcept {
  static const SlicePaths* const found = guarded<const SlicePaths*>(nullptr, find_slice_paths);
  return found;
}

void restore_environment() noexcept {
  if (slice_paths() == nullptr) return;
  guarded(false, [] {
    std::vector<char*> room(confined_size(environ, slice_paths()->lib_dir));
    for (const std::string_view entry :
         std::span(confine(environ, slice_paths()->lib_dir, -1, room), kGuestVariables)) {
      const std::string name(entry.substr(0, entry.find('=')));
      const char* wanted = entry.data() + name.size() + 1;
      const char* now = getenv(name.c_str());
      if (now == nullptr || std::strcmp(now, wanted) != 0) setenv(name.c_str(), wanted, 1);
    }
    return true;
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
