#include "base/clock.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/posix.h"

namespace gpuslice {
namespace {

using ReadClock = int (*)(clockid_t, timespec*);

constinit std::atomic<ReadClock> read_clock{nullptr};
constinit std::atomic<Duration> offset{};

/// The file describes the namespace of this process's children, which is its own unless it has just unshared one.
void read_offset() noexcept {
  struct stat own {};
  struct stat childrens {};
  if (stat("/proc/self/ns/time", &own) != 0 || stat("/proc/self/ns/time_for_children", &childrens) != 0 ||
      own.st_ino != childrens.st_ino)
    return;
  std::array<char, 128> text{};
  (void)File::try_open("/proc/self/timens_offsets", O_RDONLY).read(writable_bytes_of(text).first(text.size() - 1));
  char* next = std::strchr(text.data(), ' ');  // past the name of the first clock, which is the monotonic one
  if (next == nullptr) return;
  const std::chrono::seconds whole(std::strtoll(next, &next, 10));
  offset = whole + Duration(std::strtoll(next, nullptr, 10));
}

[[gnu::noinline]] ReadClock start() noexcept {
  const int saved = errno;
  read_offset();
  pthread_atfork(nullptr, nullptr, read_offset);
  void* libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  read_clock = reinterpret_cast<ReadClock>(dlsym(libc, "clock_gettime"));
  errno = saved;
  return read_clock;
}

Time time_of(clockid_t clock) noexcept {
  auto* const known = read_clock.load(std::memory_order_acquire);
  timespec now{};
  (known != nullptr ? known : start())(clock, &now);
  return Time(now.tv_sec * 1s + now.tv_nsec * 1ns - offset.load(std::memory_order_relaxed));
}

}  // namespace

Time Clock::now() noexcept { return time_of(CLOCK_MONOTONIC); }

Time Clock::coarse() noexcept { return time_of(CLOCK_MONOTONIC_COARSE); }

}  // namespace gpuslice
