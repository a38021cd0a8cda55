#include "cli/top/snapshot.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "cli/report.h"
#include "devices/nvidia/nvml_api.h"
#include "state/members.h"
#include "state/mps_server.h"
#include "state/reservations.h"

#define NVML(name) GPUSLICE_FIND(*nvml_, name)

namespace gpuslice::cli {
namespace {

constexpr size_t kRemembered = 120;
constexpr unsigned kMostProcesses = 1024;

Tenant outsider(const nvmlProcessInfo_t& process) {
  const std::string directory = fmt::format("/proc/{}", process.pid);
  std::string command;
  std::getline(std::ifstream(directory + "/comm"), command);
  struct stat status {};
  const bool sized = process.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE);
  return {.label = fmt::format("{} {}", process.pid, command),
          .user = stat(directory.c_str(), &status) == 0 ? user_name(status.st_uid) : "?",
          .use = {.memory = {sized ? process.usedGpuMemory : 0}}};
}

}  // namespace

Observer::Observer() : devices_(context_.inventory(false).devices), nvml_(devices::Library("libnvidia-ml.so.1")) {
  if (!*nvml_ || std::ranges::none_of(devices_, can_swap) || NVML(nvmlInit_v2)() != NVML_SUCCESS) nvml_.reset();
}

void Observer::add_outsiders(DeviceView& view, const std::vector<LiveSlice>& slices) const {
  nvmlDevice_t handle = nullptr;
  if (!nvml_ || NVML(nvmlDeviceGetHandleByUUID)(view.device.id().c_str(), &handle) != NVML_SUCCESS) return;
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  if (NVML(nvmlDeviceGetMemoryInfo_v2)(handle, &memory) == NVML_SUCCESS)
    view.used = std::max(view.used, Bytes{memory.used});
  std::vector<nvmlProcessInfo_t> processes(kMostProcesses);
  unsigned count = kMostProcesses;
  if (NVML(nvmlDeviceGetComputeRunningProcesses_v3)(handle, &count, processes.data()) != NVML_SUCCESS) return;
  std::set<pid_t> inside;
  const MemberFinder finder;
  for (const LiveSlice& slice : slices) {
    if (!slice.enclosing.empty() || !slice.record.find(view.device)) continue;
    for (const Member& member : finder.members(slice.dir)) inside.insert(member.pid);
  }
  const std::vector<MpsServer> servers = list_mps_servers(context_.registry().path());
  for (const nvmlProcessInfo_t& process : std::span(processes).first(count)) {
    const auto pid = static_cast<pid_t>(process.pid);
    if (inside.contains(pid)) continue;
    view.tenants.emplace_back(outsider(process)).concurrent = std::ranges::count(servers, pid, &MpsServer::pid) != 0;
  }
}

Snapshot Observer::look() {
  std::vector<LiveSlice> slices = context_.registry().list();
  const std::string around = context_.slice() ? context_.slice()->dir.path() : "";
  std::erase_if(slices, [&](const LiveSlice& slice) { return !slice.dir.path().starts_with(around); });
  decltype(histories_) kept;
  const auto extend = [&](size_t device, uint64_t slice, double share) {
    History& history = kept[{device, slice}] = std::move(histories_[{device, slice}]);
    history.push_back(share);
    if (history.size() > kRemembered) history.pop_front();
    return history;
  };

  add_devices_of(slices, devices_);
  std::vector<DeviceView> views;
  for (const Device& device : devices_) views.push_back({device, {}, Reservations(slices, device).total()});
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind == SliceKind::kAdvert) continue;
    const std::vector<DeviceUse> uses = read_use(slice);
    for (size_t i = 0; i < views.size(); ++i) {
      const Device& device = devices_[i];
      const auto index = slice.record.find(device);
      if (!index) continue;
      const Uuid& uuid = slice.record.devices()[*index].device.uuid;
      const DeviceUse& use = uses[*index];
      views[i].tenants.push_back(
          {slice.record.name(), slice.record.name(), user_name(slice.owner()), use, slice.limit(uuid), slice.cap(uuid),
           slice.outermost().weight.get(), slice.outermost().priority.get(), slice.swappable(), slice.suspended(),
           !is_masked(device), extend(i, slice.record.id, use.compute), slice.outermost().concurrent != 0});
      if (!slice.enclosing.empty() && slice.dir.path() != around) continue;
      views[i].used += use.resident();
      views[i].busy = std::min(1.0, views[i].busy + use.compute);
    }
  }
  for (size_t i = 0; i < views.size(); ++i) {
    views[i].history = extend(i, 0, views[i].busy);
    if (around.empty()) add_outsiders(views[i], slices);
  }
  histories_ = std::move(kept);
  std::vector<WaiterView> waiters = view_waiters(context_.registry().path());
  if (context_.slice())
    std::erase_if(waiters,
                  [&](const WaiterView& waiter) { return waiter.request.parent != context_.slice()->record.id; });
  return {views, waiters};
}

}  // namespace gpuslice::cli
