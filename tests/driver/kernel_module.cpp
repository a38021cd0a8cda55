// What the kernel module does with a time slice. It is preloaded, so that it sees gpuslice's requests and
// the test driver's. Without it, they are accepted and ignored.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#define EXPORT extern "C" __attribute__((visibility("default")))

/// What the engine gives this process, in microseconds.
EXPORT std::atomic<uint64_t> test_driver_time_slice;
std::atomic<uint64_t> test_driver_time_slice{2048};

namespace {

/// NVOS54_PARAMETERS
struct Control {
  uint32_t client, object, command, flags;
  uint64_t* microseconds;
  uint32_t size, status;
};

/// TEST_DRIVER_TIME_SLICE may be `ignored` or `refused`. Each request is logged beside TEST_DRIVER_GPUS.
void set_time_slice(Control& request) {
  const char* variable = getenv("TEST_DRIVER_TIME_SLICE");
  const std::string mode = variable != nullptr ? variable : "honoured";
  if (mode == "honoured") test_driver_time_slice = *request.microseconds;
  if (mode == "refused" && *request.microseconds != test_driver_time_slice) request.status = 0x56;

  const char* gpus = getenv("TEST_DRIVER_GPUS");
  if (gpus == nullptr) return;
  const int log = open((std::string(gpus) + ".time-slices").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  dprintf(log, "%d %d %u %lu\n", getpid(), gettid(), request.object, *request.microseconds);
  close(log);
}

}  // namespace

EXPORT int module_ioctl(int fd, unsigned long number, ...) __asm__("ioctl");

int module_ioctl(int fd, unsigned long number, ...) {
  static auto* const next = reinterpret_cast<int (*)(int, unsigned long, ...)>(dlsym(RTLD_NEXT, "ioctl"));
  va_list rest;
  va_start(rest, number);
  auto* request = va_arg(rest, Control*);
  va_end(rest);
  if (number == 0xc020462a && request->command == 0xa06c0103 && request->size == 8) set_time_slice(*request);
  return next(fd, number, request);
}
