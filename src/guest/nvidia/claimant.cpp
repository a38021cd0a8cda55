#include "guest/nvidia/claimant.h"

#include <unistd.h>

#include <algorithm>

#include "core/slice_dir.h"
#include "devices/nvidia/nvml_api.h"
#include "guest/nvidia/stand_in.h"
#include "guest/per_process.h"

namespace gpuslice::guest::nvidia {
namespace {

SliceDir slice_dir() { return *SliceDir::at(gpuslice_slice_dir()); }

/// NVML needs no context, and takes none of the CUDA driver's locks.
class Gauge {
 public:
  Gauge() {
    // Through the stand-in, so that the real library does not take its name.
    const std::string path = fmt::format("{}/{}", slice_dir().lib(), kNvmlName);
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

/// Adds the claim's devices to `free`.
void measure(const Claim& claim, std::vector<FreeMemory>& free) {
  for (const Claim::Part& part : claim.parts()) {
    if (std::any_of(free.begin(), free.end(), [&](const FreeMemory& entry) { return entry.device == part.device; }))
      continue;
    if (const auto bytes = PerProcess<Gauge>::get().free_on(part.device)) free.push_back({part.device, *bytes});
  }
}

Claim new_claim(const Slice& slice, bool fixed) {
  Claim claim{.slice = slice.outermost().id, .pid = getpid(), .name = slice.outermost().name_bytes};
  claim.set(Claim::kFixed, fixed);
  for (const Device& device : slice.devices()) claim.part_array[claim.part_count++].device = device.uuid;
  return claim;
}

}  // namespace

Claimant::Claimant(const Slice& slice, bool fixed)
    : slice_(slice),
      board_(std::make_unique<Board<Claim>>(swap_path(slice_dir().state_dir()))),
      residency_(new_claim(slice, fixed)) {
  PerProcess<Gauge>::get();
}

Claimant::~Claimant() { board_->write({}, true); }

std::vector<Claim> Claimant::read(Time now) {
  const std::span<const Claim> rows = board_->read();
  std::vector<Claim> claims;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (const auto claim = Residency::as_it_counts(now, rows[i], board_->alive(i))) claims.push_back(*claim);
  }
  return claims;
}

void Claimant::publish() {
  const Claim& claim = residency_.claim();
  // Only what someone may be waiting for rings: every ring wakes every swappable process.
  const bool news = claim.flags != published_.flags || claim.obstacle != published_.obstacle ||
                    claim.total(&Claim::Part::away) > published_.total(&Claim::Part::away) ||
                    claim.total(&Claim::Part::resident) < published_.total(&Claim::Part::resident);
  board_->write(claim, news);
  published_ = claim;
}

void Claimant::hold(const Holdings& holdings) {
  const std::scoped_lock lock(mutex_);
  Claim& claim = residency_.claim();
  for (size_t i = 0; i < claim.part_count; ++i) {
    claim.part_array[i].resident = holdings[i].resident;
    claim.part_array[i].away = holdings[i].away;
  }
  publish();
}

Residency::Orders Claimant::consult(const Residency::Input& input, Obstacle obstacle) {
  const std::scoped_lock lock(mutex_);
  board_->follow_file();
  Claim& claim = residency_.claim();
  claim.weight = slice_.outermost().weight.get();
  claim.priority = slice_.outermost().priority.get();
  claim.obstacle = obstacle;

  const Time now = Clock::now();
  std::vector<Claim> others = read(now);
  bell_ = board_->bell();
  std::vector<FreeMemory> free;
  if (residency_.observe(now, others, input)) {
    // Measured before the claims are read again: memory that moves in between must not seem to be missing.
    measure(claim, free);
    for (const Claim& other : others) measure(other, free);
    others = read(now);
    for (FreeMemory& entry : free) {
      entry.bytes = std::max(entry.bytes, PerProcess<Gauge>::get().free_on(entry.device).value_or(Bytes{}));
    }
  }
  Residency::Orders orders = residency_.decide(now, std::move(others), free);
  publish();
  return orders;
}

void Claimant::stop_asking() {
  const std::scoped_lock lock(mutex_);
  if (!residency_.claim().is(Claim::kWants)) return;
  residency_.claim().set(Claim::kWants, false);
  publish();
}

void Claimant::announce(size_t device, Bytes size) {
  const std::scoped_lock lock(mutex_);
  residency_.announce(Clock::now(), device, size);
  publish();
}

bool Claimant::may_take(size_t device, Bytes spare) {
  const std::scoped_lock lock(mutex_);
  const Claim::Part& part = residency_.claim().part_array[device];
  const std::vector<Claim> others = read(Clock::now());
  const std::optional<Bytes> free = PerProcess<Gauge>::get().free_on(part.device);
  return !free || residency_.may_take(others, {part.device, *free}, part.taking + spare);
}

bool Claimant::ask_to_take(size_t device, Bytes size, Bytes spare) {
  announce(device, size);
  if (may_take(device, spare)) return true;
  announce(device, {});
  return false;
}

void Claimant::wait(Duration timeout) { futex_wait(bell_.word, bell_.value, timeout); }

void Claimant::ring() {
  const std::scoped_lock lock(mutex_);
  board_->ring();
}

}  // namespace gpuslice::guest::nvidia
