// An image may bring a CUDA driver that is newer than its node's. If the dynamic loader would have chosen that one, the
// program is started again, before it runs, with the stand-in bound to it.
#include <sys/auxv.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "base/text.h"
#include "guest/boundary.h"
#include "guest/process/restart.h"
#include "guest/process/slice_paths.h"
#include "state/environment.h"

namespace gpuslice::guest {
namespace {

/// Of the file that the path leads to, as in libcuda.so.580.65.06; empty if there is none.
std::string real_name(const std::string& path) {
  std::array<char, PATH_MAX> room{};
  return realpath(path.c_str(), room.data()) != nullptr ? std::string(base_name(room.data())) : "";
}

/// In /etc/ld.so.cache, whose newer format may follow an older one. The first entry wins.
std::string cached_driver() {
  constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
  constexpr size_t kHeaderSize = 48;
  constexpr int32_t kFor64Bits = 0x303;
  struct Entry {
    int32_t flags;
    uint32_t name, path, unused;
    uint64_t capabilities;
  };
  const File file = File::try_follow("/etc/ld.so.cache", O_RDONLY);
  std::string cache(static_cast<size_t>(std::max<off_t>(lseek(file.fd(), 0, SEEK_END), 0)), '\0');
  cache.resize(file.read(std::as_writable_bytes(std::span(cache))));
  cache.erase(0, cache.find(kMagic));
  uint32_t count = 0;
  if (cache.size() >= kHeaderSize) std::memcpy(&count, &cache[kMagic.size()], sizeof count);
  for (size_t at = kHeaderSize; count-- > 0 && at + sizeof(Entry) <= cache.size(); at += sizeof(Entry)) {
    Entry entry{};
    std::memcpy(&entry, &cache[at], sizeof entry);
    if (entry.flags == kFor64Bits && std::max(entry.name, entry.path) < cache.size() && &cache[entry.name] == kCudaName)
      return &cache[entry.path];
  }
  return "";
}

bool would_use_compat(std::string_view search_path, const std::string& lib) {
  const std::string compat = real_name(kCompatDriver);
  while (!search_path.empty()) {
    const std::string_view directory = take_item(search_path, ":");
    const std::string found = directory != lib ? real_name(fmt::format("{}/{}", directory, kCudaName)) : "";
    if (!found.empty()) return found == compat;
  }
  return real_name(cached_driver()) == compat;
}

bool start_again(const std::string& lib, char** words) {
  const char* value = variable_in(environ, "LD_LIBRARY_PATH");
  const std::string_view search_path = value != nullptr ? value : "";
  const std::string compat = lib + "/compat";
  if (search_path.find(compat) != std::string_view::npos || access(compat.c_str(), F_OK) != 0 ||
      !would_use_compat(search_path, lib))
    return true;

  restart_with("LD_LIBRARY_PATH", compat, words);
  throw system_error("use the image's CUDA driver in", kCompatDriver);
}

[[gnu::constructor]] void on_load(int /*count*/, char** words) {
  const SlicePaths* slice = slice_paths();
  if (slice == nullptr || !slice->dir.path().starts_with(kContainerStateDir) || getauxval(AT_SECURE) != 0) return;
  const int saved = errno;
  if (access(kCompatDriver, R_OK) == 0) guarded(false, [&] { return start_again(slice->libraries.dir(), words); });
  errno = saved;
}

}  // namespace
}  // namespace gpuslice::guest
