#include "guest/nvidia/rm/fixed_room.h"

#include "guest/per_process.h"
#include "guest/process/slice_paths.h"

namespace gpuslice::guest::nvidia {
namespace {

/// A swappable process takes its row when it starts, long before it can fill a device.
constexpr Duration kTrustAbsenceFor = 10ms;
constexpr Duration kPoll = 20ms;
/// Drivers and allocators repeat a request that fails. One that comes this soon has done its waiting.
constexpr Duration kRepeat = 1s;
/// Less than the headroom, so that the small allocations of a running program seldom wait.
constexpr Bytes kSpare{32 * kMiB};

struct Neighbours {
  std::mutex asking;
  std::atomic<Time> none_at{kLongAgo};
  /// Under `asking`.
  Time refused_at = kLongAgo;
  /// Made once: it is large, and making it for each allocation would scatter the program's heap.
  std::shared_ptr<SharedTable<ResidencyEntry>> table;
  const std::string path = swap_path(slice_paths()->dir.state_dir());

  bool any_swappable() {
    const Time now = Clock::now();
    if (now - none_at.load() < kTrustAbsenceFor) return false;
    if (File::try_open(current_table(path).c_str(), O_RDONLY).any_locked(0, ResidencyEntry::kMost)) return true;
    none_at = now;
    return false;
  }
};

}  // namespace

void FixedRoom::wait_for(const Slice& slice, size_t device, Bytes size) {
  Neighbours& neighbours = PerProcess<Neighbours>::get();
  if (!neighbours.any_swappable()) return;
  const AllocatingAs not_again({.waits = false});  // NVML's requests pass the hook too
  one_at_a_time_ = std::unique_lock(neighbours.asking);
  residency_ = guarded<std::unique_ptr<ResidencyClient>>(nullptr, [&] {
    if (neighbours.table) {
      neighbours.table->take_row();
    } else {
      neighbours.table = ResidencyClient::open_table(slice);
    }
    return std::make_unique<ResidencyClient>(slice, neighbours.table, true);
  });
  if (!residency_) return;  // whatever is free can still be had
  residency_->announce(device, size);
  while (!residency_->may_take(device, kSpare)) {
    const Residency::Orders orders = residency_->consult({.waiting = true, .allocating = true}, Obstacle::kNone);
    if (orders.verdict.admitted() && orders.keep_free.count == 0 && residency_->may_take(device, {})) break;
    if (orders.refusal) {
      say("out of memory: " + *orders.refusal);
      neighbours.refused_at = Clock::now();
    }
    const bool repeated =
        orders.verdict.standing == Verdict::Standing::kBlocked && Clock::now() - neighbours.refused_at < kRepeat;
    if (orders.refusal || repeated || !orders.others_can_move) break;
    residency_->wait(kPoll);
  }
  residency_->stop_asking();
}

}  // namespace gpuslice::guest::nvidia
