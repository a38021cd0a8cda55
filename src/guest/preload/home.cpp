#include "guest/preload/home.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <vector>

#include "core/environment.h"
#include "core/text.h"
#include "guest/slice.h"

namespace gpuslice::guest {
namespace {

const Home* find_home() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&find_home), &self) == 0) return nullptr;
  const std::string lib(dir_name(self.dli_fname));
  const auto dir = SliceDir::at(dir_name(lib));
  if (!dir) return nullptr;
  const auto in_lib = [&](std::string_view name) { return lib + "/" + std::string(name); };
  return new Home{*dir, lib, in_lib(kCudaName), in_lib(kNvmlName), in_lib(kLoaderName)};
}

/// Holds this process's lock. A forked child inherits its parent's until it has its own.
constinit void* membership = nullptr;

void join() {
  const int saved = errno;
  const File file = home()->dir.join();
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
  if (fstat(fd, &held) == 0 && stat(home()->dir.membership_file().c_str(), &expected) == 0 &&
      held.st_dev == expected.st_dev && held.st_ino == expected.st_ino) {
    close(fd);
  }
  unsetenv(kHoldVariable);
}

[[gnu::constructor]] void on_load() {
  if (home() == nullptr) return;
  const int saved = errno;
  join();
  close_hold();
  pthread_atfork(nullptr, nullptr, join);
  errno = saved;
}

}  // namespace

const Home* home() noexcept {
  static const Home* const found = guarded<const Home*>(nullptr, find_home);
  return found;
}

void restore_environment() noexcept {
  if (home() == nullptr) return;
  guarded(false, [] {
    std::vector<char*> room(confined_size(environ, home()->lib_dir));
    for (const std::string_view entry : std::span(confine(environ, home()->lib_dir, -1, room), kGuestVariables)) {
      const std::string name(entry.substr(0, entry.find('=')));
      const char* wanted = entry.data() + name.size() + 1;
      const char* now = getenv(name.c_str());
      if (now == nullptr || std::strcmp(now, wanted) != 0) setenv(name.c_str(), wanted, 1);
    }
    return true;
  });
}

void prepare_for_hsa() noexcept {
  if (home() == nullptr) return;
  restore_environment();
  setenv("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1", 1);
}

}  // namespace gpuslice::guest

const char* gpuslice_slice_dir() noexcept {
  const auto* home = gpuslice::guest::home();
  return home != nullptr ? home->dir.path().c_str() : nullptr;
}
