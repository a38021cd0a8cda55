#pragma once

#include <mutex>
#include <random>
#include <span>
#include <vector>

#include "guest/boundary.h"
#include "guest/pacing/pacer.h"
#include "guest/process/level.h"
#include "guest/process/slice_paths.h"
#include "sched/scheduler.h"
#include "sched/stall_watchdog.h"
#include "state/shared_table.h"

namespace gpuslice::guest {

/// Runs the policy for one process on one device. A monitor thread samples the queues and charges the
/// time; launching threads wait here while the policy holds them.
class DevicePacer final : public Pacer {
 public:
  DevicePacer(const SlicePaths& slice, const Device& hardware, std::span<const Level> levels, size_t device);

  void start();
  /// At exit: makes no more calls to the driver, and gives up the entry.
  void stop() noexcept;
  /// In a forked child, where the lock may be held for good.
  void abandon() noexcept;

  bool attach(Queue& queue) noexcept override;
  void detach(Queue& queue) noexcept override;
  void admit(Queue& queue) noexcept override;
  void record(Queue& queue, WorkKey key) noexcept override;

 private:
  void wake() noexcept override;

  // device_pacer.cpp; all under the lock.
  void replan(Time now, bool wants);
  [[nodiscard]] sched::Inputs inputs(Time now, bool wants) const;
  void reckon_share(Time now);
  void publish(Time now);
  void poll(Queue& queue, Time now);
  void mark_if_due(Queue& queue, Time now, Duration max_in_flight);
  /// Whether every launch must be counted, and the queue may hold some that were not.
  [[nodiscard]] bool uncounted(const Queue& queue) const;
  [[nodiscard]] bool has_room(const Queue& queue) const;
  bool answers_signal(const Queue& queue, Time now);
  [[nodiscard]] Duration stall(Time now) const;
  [[nodiscard]] Duration pause(const Queue& queue, Duration held) const;

  // monitor.cpp
  void monitor();
  void sample();
  bool sample_queue(Queue& queue, sched::Sample& sample);
  bool try_to_doze(Time now);
  [[nodiscard]] Duration sample_period() const;

  const std::span<const Level> levels_;
  const size_t device_;
  std::atomic<bool> stopped_{false};
  /// The monitor sleeps on this.
  std::atomic<uint32_t> wakes_{0};

  std::mutex mutex_;
  std::vector<Queue*> queues_;
  SharedTable<SchedEntry> table_;
  /// Only where its user has a share.
  std::optional<SharedTable<PersonEntry>> people_;
  std::optional<double> among_people_;
  Time reckoned_at_ = kLongAgo;
  sched::Scheduler scheduler_;
  const sched::Plan& plan_ = scheduler_.plan();
  sched::StallWatchdog watchdog_;
  Notice stall_notice_;
  std::minstd_rand jitter_;

  SchedEntry published_;
  Time table_checked_at_ = kLongAgo;
  int waiters_ = 0;
  int neighbours_ = 0;
  Time wanted_at_ = kLongAgo;
  Time grace_from_ = kLongAgo;
  Time launched_at_ = kLongAgo;
  int launched_on_cpu_ = -1;
  Time sampled_at_;
  Duration query_time_{};
  Time worked_at_ = kLongAgo;
  bool was_busy_ = false;
};

}  // namespace gpuslice::guest
