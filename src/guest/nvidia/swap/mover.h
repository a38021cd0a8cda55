#pragma once

#include <functional>

#include "guest/nvidia/swap/store.h"

namespace gpuslice::guest::nvidia {

/// The thread that carries out the residency policy's orders, a short step at a time.
class Mover {
 public:
  /// `tidy` gives back memory that is only cached; with true, all of it.
  Mover(Store& store, std::function<void(bool)> tidy);

  /// At exit: makes no more calls to the driver.
  void stop() noexcept;
  /// No step is taken while the lock is held. It comes before the store's.
  std::unique_lock<std::timed_mutex> hold_still();

 private:
  using Amounts = std::array<Bytes, kMaxDevices>;

  void run();
  /// Each step returns how long to sleep afterwards.
  Duration step();
  Duration move_out(const Amounts& amounts);
  Duration move_in(Bytes keep_free);
  Duration save_ahead();

  Residency::Input observe(Time now);
  void reopen();
  void obstruct(Obstacle obstacle);
  /// The first chunks that make up these amounts.
  std::vector<Chunk*> choose(Amounts amounts);
  enum class Backed { kAll, kNotYet, kNoRoom };
  Backed back(std::unique_lock<std::mutex>& lock, std::span<Chunk* const> chunks);
  /// Shuts the access lock. True if nothing can touch the memory any more.
  bool quiesce(std::unique_lock<std::mutex>& lock);
  CUresult save(std::span<Chunk* const> chunks);

  Store& store_;
  std::function<void(bool)> tidy_;
  std::timed_mutex stepping_;
  /// Those who wait for `stepping_`, which the thread would otherwise take straight back.
  std::atomic<int> interrupting_{0};
  std::atomic<bool> stopped_{false};

  Time busy_at_ = kLongAgo;
  Time observed_at_ = kLongAgo;
  Obstacle obstacle_ = Obstacle::kNone;
  Time obstructed_at_ = kLongAgo;
  std::optional<Time> draining_since_;
  /// How long calls are held for work that may be waiting for them.
  Duration drain_patience_ = 1s;
  Time saved_ahead_for_ = kLongAgo;
  /// The time spent copying since the process was last whole, and what that came to the time before.
  Duration cost_so_far_{};
  Duration switch_cost_{};
  Notice failure_notice_;
  Notice suspension_notice_;
};

}  // namespace gpuslice::guest::nvidia
