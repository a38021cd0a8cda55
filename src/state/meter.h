// A slice's account of time on one device. It lies in the ledger, and every process adds to it.
#pragma once

#include <array>
#include <atomic>

#include "base/clock.h"
#include "base/units.h"

namespace gpuslice {

/// All zeros is a new meter. No operation takes a lock, so a process may die in any of them.
class Meter {
 public:
  /// How much unused cap a slice can save up, as time on the wall.
  static constexpr Duration kCapMemory = 200ms;
  /// The longest that a slice rests to pay for work that could not be stopped.
  static constexpr Duration kMaxDebt = 60s;
  /// What `recent_use` looks back over.
  static constexpr Duration kWindow = 2s;

  void charge(Time now, Duration used, Fraction cap);
  /// The slice is over its cap until then.
  [[nodiscard]] Time paid_until() const { return paid_until_.load(); }
  /// How long the slice could use the device from now before it went over its cap; kForever with none.
  [[nodiscard]] Duration room(Time now, Fraction cap) const;
  /// For a change of cap, which applies from now.
  void forgive() { paid_until_.store({}); }

  /// Overlapping waits, in several threads or processes, count once.
  void add_held(Time from, Time to);
  void add_moving(Duration time) { moving_ += time.count(); }
  void note_refusal() { ++refusals_; }
  void note_exact(Time now) { exact_at_.store(now); }

  [[nodiscard]] Duration used() const { return Duration(used_.load()); }
  [[nodiscard]] Duration held() const { return Duration(held_.load()); }
  /// Time spent moving memory to the host and back.
  [[nodiscard]] Duration moving() const { return Duration(moving_.load()); }
  /// Allocations that the limit has refused.
  [[nodiscard]] uint64_t refusals() const { return refusals_; }
  [[nodiscard]] bool exact_recently(Time now) const { return exact_at_.load() > now - kWindow; }
  /// The part of the device's time used over the last kWindow, or since `started` if that is later.
  [[nodiscard]] double recent_use(Time now, Time started) const;

  /// About how much of the time since `from` the slice has not been charged for.
  [[nodiscard]] Duration uncharged(Time from, Time now) const;

  /// Device time over weight; see Scheduler.
  std::atomic<double>& virtual_time() { return virtual_time_; }

 private:
  static constexpr Duration kBucket = kWindow / 8;

  [[nodiscard]] Duration used_in(int64_t first_period, int64_t last_period) const;

  std::atomic<Time> paid_until_;
  std::atomic<Time> held_until_;
  std::atomic<Time> exact_at_;
  std::atomic<double> virtual_time_;
  std::atomic<int64_t> used_;
  std::atomic<int64_t> held_;
  /// The number of a kBucket period in the high half, and the microseconds used in it in the low.
  std::array<std::atomic<uint64_t>, 24> buckets_;
  std::atomic<int64_t> moving_;
  std::atomic<uint64_t> refusals_;
};

static_assert(sizeof(Meter) == 256);
static_assert(std::atomic<Time>::is_always_lock_free && std::atomic<double>::is_always_lock_free);

}  // namespace gpuslice
