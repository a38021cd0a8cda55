#pragma once

#include <mutex>
#include <random>
#include <span>
#include <vector>

#include "guest/boundary.h"
#include "guest/pacing/brake.h"
#include "guest/pacing/pacer.h"
#include "guest/process/level.h"
#include "sched/scheduler.h"
#include "sched/stall_watchdog.h"
#include "state/shared_table.h"

namespace gpuslice::guest {

/// Runs the policy for one process on one device. A monitor thread samples the queues and charges the
/// time; launching threads wait here while the policy holds them.
class DevicePacer final : public Pacer {
 public:
  DevicePacer(const std::string& state_dir, const Uuid& uuid, std::span<const Level> levels, size_t device);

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
  [[nodiscard]] Duration cap_room(Time now) const;
  bool over_cap(Time now);
  void poll(Queue& queue, Time now);
  void mark_if_due(Queue& queue, Time now, Duration max_in_flight);
  void let_through(Queue& queue, Time now);
  [[nodiscard]] Duration max_in_flight(const Queue& queue) const;
  /// It may hold work that is missing from its backlog, and that matters.
  [[nodiscard]] bool uncounted(const Queue& queue) const;
  [[nodiscard]] bool has_room(const Queue& queue) const;
  [[nodiscard]] Duration stall(Time now) const;
  [[nodiscard]] Duration pause(const Queue& queue, Time now, Duration held) const;

  // monitor.cpp
  void monitor();
  void sample();
  bool sample_queue(Queue& queue, Scheduler::Sample& sample);
  bool try_to_doze(Time now);

  const std::span<const Level> levels_;
  const size_t device_;
  const std::string state_dir_;
  const Uuid uuid_;
  std::atomic<bool> stopped_{false};
  /// The monitor sleeps on this.
  std::atomic<uint32_t> wakes_{0};

  std::mutex mutex_;
  std::vector<Queue*> queues_;
  SharedTable<SchedEntry> table_;
  Scheduler scheduler_;
  /// Made when a higher slice first appears.
  std::optional<Brake> brake_;
  StallWatchdog watchdog_;
  Notice stall_notice_;
  std::minstd_rand jitter_;

  Scheduler::Plan plan_;
  Time planned_at_ = kLongAgo;
  SchedEntry published_;
  Time table_checked_at_ = kLongAgo;
  /// Set while resting to pay for time over the cap.
  std::optional<Time> resume_at_;
  int waiters_ = 0;
  Time wanted_at_ = kLongAgo;
  Time launched_at_ = kLongAgo;
  int launched_on_cpu_ = -1;
  Time sampled_at_;
  Duration query_time_{};
  Time worked_at_ = kLongAgo;
  bool was_busy_ = false;
};

}  // namespace gpuslice::guest
