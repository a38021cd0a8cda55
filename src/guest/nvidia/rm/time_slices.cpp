#include "guest/nvidia/rm/time_slices.h"

#include <dlfcn.h>
#include <linux/ioctl.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "guest/per_process.h"
#include "state/record.h"

namespace gpuslice::guest::nvidia {
namespace {

constinit thread_local bool sending = false;

/// We ask for nothing outside these.
constexpr Duration kShortest = 100us;
constexpr Duration kLongest = 50ms;

struct ChannelGroup {
  int fd;
  rm::Handle client;
  rm::Handle object;
  Duration usual;
  Duration length;
  bool refused = false;

  void set(Duration wanted) {
    uint64_t microseconds = wanted / 1us;
    rm::Control request{client, object, rm::kSetTimeSlice, 0, &microseconds, sizeof microseconds};
    // It takes the way that the driver's took, through any library that is preloaded before us.
    static auto* const send =
        reinterpret_cast<int (*)(int, unsigned long, ...)>(dlsym(dlopen(nullptr, RTLD_LAZY), "ioctl"));
    sending = true;
    const int result = send(fd, _IOWR(rm::kIoctlType, rm::kControl, rm::Control), &request);
    sending = false;
    refused = result != 0 || request.status != rm::kOk;
    length = wanted;
  }
};

struct TimeSlices {
  std::mutex mutex;
  std::array<std::vector<std::weak_ptr<ChannelGroup>>, kMaxDevices> groups;
  std::array<std::atomic<Duration>, kMaxDevices> usual{};
};

}  // namespace

std::shared_ptr<void> adopt_time_slice(size_t device, int fd, const rm::Control& request) {
  const std::chrono::microseconds asked(*static_cast<const uint32_t*>(request.parameters));
  if (asked < kShortest || asked > kLongest) return nullptr;  // we could not put it back
  auto group = std::make_shared<ChannelGroup>(ChannelGroup{fd, request.client, request.object, asked, asked});
  TimeSlices& all = PerProcess<TimeSlices>::get();
  const std::scoped_lock lock(all.mutex);
  std::erase_if(all.groups[device], [](const auto& each) { return each.expired(); });
  all.groups[device].push_back(group);
  all.usual[device] = asked;
  return group;
}

bool setting_time_slice() noexcept { return sending; }

Duration usual_time_slice(size_t device) noexcept {
  const TimeSlices* all = PerProcess<TimeSlices>::peek();
  return all != nullptr ? all->usual[device].load() : Duration{};
}

bool set_time_slice(size_t device, Duration length) noexcept {
  TimeSlices* all = PerProcess<TimeSlices>::peek();
  if (all == nullptr || length == Duration{}) return false;
  length = std::clamp(length, kShortest, kLongest);
  const std::scoped_lock lock(all->mutex);
  bool sent = false;
  Duration usual{};
  for (const auto& each : all->groups[device]) {
    const std::shared_ptr<ChannelGroup> group = each.lock();
    if (!group || group->refused) continue;
    if (group->length != length) {
      group->set(length);
      sent = true;
    }
    if (!group->refused) usual = group->usual;
  }
  all->usual[device] = usual;
  return sent;
}

}  // namespace gpuslice::guest::nvidia
