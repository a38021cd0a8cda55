#include "guest/nvidia/swap/residency_client.h"

#include <unistd.h>

#include <algorithm>

#include "devices/nvidia/nvml_api.h"
#include "guest/per_process.h"
#include "guest/stand_in.h"
#include "state/slice_dir.h"

namespace gpuslice::guest::nvidia {
namespace {

SliceDir slice_dir() { return *SliceDir::at(gpuslice_slice_dir()); }

/// NVML needs no context, and takes none of the CUDA driver's locks.
class Gauge {
 public:
  Gauge() {
    // Through the stand-in, so that the real library does not take its name.
    const std::string path = fmt::format("{}/{}", gpuslice_lib_dir(), kNvmlName);
    const bool loaded = dlopen(path.c_str(), RTLD_NOW) != nullptr;
#define GPUSLICE_CALL(name) reinterpret_cast<decltype(&::name)>(real_symbol(GPUSLICE_REAL_NVML, #name))
    if (!loaded || GPUSLICE_CALL(nvmlInit_v2)() != NVML_SUCCESS) {
      throw Error("cannot start {}, which swapping needs to tell what is free on the GPU", kNvmlName);
    }
    by_uuid_ = GPUSLICE_CALL(nvmlDeviceGetHandleByUUID);
    memory_info_ = GPUSLICE_CALL(nvmlDeviceGetMemoryInfo);
#undef GPUSLICE_CALL
  }

  /// Nothing for a device that this process cannot see, as in a container.
  std::optional<Bytes> free_on(const Uuid& device) {
    const std::scoped_lock lock(mutex_);
    auto known =
        std::find_if(handles_.begin(), handles_.end(), [&](const auto& entry) { return entry.first == device; });
    if (known == handles_.end()) {
      nvmlDevice_t handle = nullptr;
      if (by_uuid_(("GPU-" + to_string(device)).c_str(), &handle) != NVML_SUCCESS) return std::nullopt;
      known = handles_.emplace(known, device, handle);
    }
    nvmlMemory_t memory{};
    return memory_info_(known->second, &memory) == NVML_SUCCESS ? std::optional(Bytes{memory.free}) : std::nullopt;
  }

 private:
  decltype(&nvmlDeviceGetHandleByUUID) by_uuid_;
  decltype(&nvmlDeviceGetMemoryInfo) memory_info_;
  std::mutex mutex_;
  std::vector<std::pair<Uuid, nvmlDevice_t>> handles_;
};

/// Adds the entry's devices to `free`.
void measure(const ResidencyEntry& entry, std::vector<FreeMemory>& free) {
  for (const ResidencyEntry::Part& part : entry.parts()) {
    if (std::any_of(free.begin(), free.end(), [&](const FreeMemory& each) { return each.device == part.device; }))
      continue;
    if (const auto bytes = PerProcess<Gauge>::get().free_on(part.device)) free.push_back({part.device, *bytes});
  }
}

ResidencyEntry new_entry(const Slice& slice, bool fixed) {
  ResidencyEntry entry{.slice = slice.outermost().id, .pid = getpid(), .name = slice.outermost().name_bytes};
  entry.set(ResidencyEntry::kFixed, fixed);
  for (const Device& device : slice.devices()) entry.part_array[entry.part_count++].device = device.uuid;
  return entry;
}

}  // namespace

ResidencyClient::Table ResidencyClient::open_table(const Slice& slice) {
  return std::make_shared<SharedTable<ResidencyEntry>>(swap_path(slice_dir().state_dir()), Role::kMember,
                                                       [&slice](const std::string& path) {
                                                         File file(slice.open_table(path.c_str()));
                                                         if (!file) throw Error("cannot swap without {}", path);
                                                         return file;
                                                       });
}

ResidencyClient::ResidencyClient(const Slice& slice, Table table, bool fixed)
    : slice_(slice), table_(std::move(table)), residency_(new_entry(slice, fixed)) {
  PerProcess<Gauge>::get();
}

ResidencyClient::~ResidencyClient() { table_->leave(); }

std::vector<ResidencyEntry> ResidencyClient::read(Time now) {
  const std::span<const ResidencyEntry> rows = table_->read();
  std::vector<ResidencyEntry> entries;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (const auto entry = Residency::as_it_counts(now, rows[i], table_->alive(i))) entries.push_back(*entry);
  }
  return entries;
}

void ResidencyClient::publish() {
  const ResidencyEntry& entry = residency_.entry();
  // Only what someone may be waiting for rings: every ring wakes every swappable process.
  const bool news = entry.flags != published_.flags || entry.obstacle != published_.obstacle ||
                    entry.total(&ResidencyEntry::Part::away) > published_.total(&ResidencyEntry::Part::away) ||
                    entry.total(&ResidencyEntry::Part::resident) < published_.total(&ResidencyEntry::Part::resident);
  table_->write(entry, news);
  published_ = entry;
}

void ResidencyClient::hold(const Holdings& holdings) {
  const std::scoped_lock lock(mutex_);
  ResidencyEntry& entry = residency_.entry();
  for (size_t i = 0; i < entry.part_count; ++i) {
    entry.part_array[i].resident = holdings[i].resident;
    entry.part_array[i].away = holdings[i].away;
  }
  publish();
}

Residency::Orders ResidencyClient::consult(const Residency::Input& input, Obstacle obstacle) {
  const std::scoped_lock lock(mutex_);
  table_->follow_file();
  ResidencyEntry& entry = residency_.entry();
  entry.weight = slice_.outermost().weight.get();
  entry.priority = slice_.outermost().priority.get();
  entry.obstacle = obstacle;

  const Time now = Clock::now();
  std::vector<ResidencyEntry> others = read(now);
  wake_futex_ = table_->wake_futex();
  std::vector<FreeMemory> free;
  if (residency_.observe(now, others, input)) {
    // Measured before the entries are read again: memory that moves in between must not seem to be missing.
    measure(entry, free);
    for (const ResidencyEntry& other : others) measure(other, free);
    others = read(now);
    for (FreeMemory& each : free) {
      each.bytes = std::max(each.bytes, PerProcess<Gauge>::get().free_on(each.device).value_or(Bytes{}));
    }
  }
  Residency::Orders orders = residency_.decide(now, std::move(others), free);
  publish();
  return orders;
}

void ResidencyClient::stop_asking() {
  const std::scoped_lock lock(mutex_);
  if (!residency_.entry().is(ResidencyEntry::kWants)) return;
  residency_.entry().set(ResidencyEntry::kWants, false);
  publish();
}

void ResidencyClient::announce(size_t device, Bytes size) {
  const std::scoped_lock lock(mutex_);
  residency_.announce(Clock::now(), device, size);
  publish();
}

bool ResidencyClient::may_take(size_t device, Bytes spare) {
  const std::scoped_lock lock(mutex_);
  const ResidencyEntry::Part& part = residency_.entry().part_array[device];
  const std::vector<ResidencyEntry> others = read(Clock::now());
  const std::optional<Bytes> free = PerProcess<Gauge>::get().free_on(part.device);
  return !free || residency_.may_take(others, {part.device, *free}, part.taking + spare);
}

bool ResidencyClient::ask_to_take(size_t device, Bytes size, Bytes spare) {
  announce(device, size);
  if (may_take(device, spare)) return true;
  announce(device, {});
  return false;
}

void ResidencyClient::wait(Duration timeout) { futex_wait(wake_futex_.word, wake_futex_.value, timeout); }

void ResidencyClient::wake_waiters() {
  const std::scoped_lock lock(mutex_);
  table_->wake_waiters();
}

}  // namespace gpuslice::guest::nvidia
