// A model of a device that runs one context at a time, each until it has no work or its time slice ends.
#pragma once

#include <optional>
#include <vector>

#include "base/clock.h"

namespace gpuslice::sim {

enum class Driver : uint8_t {
  kHonours,      ///< an H100's
  kIgnores,      ///< the same, but it accepts a time slice and keeps its own
  kNoTimeSlice,  ///< a CPU's: it switches often, and at no cost
};

class Device {
 public:
  static constexpr Duration kUsualTimeSlice = 2048us;

  Device(Driver driver, size_t contexts, Time now);

  void submit(size_t context, Duration work);
  /// When its work has ended, the context stays on the device for a moment, unless more work comes.
  void linger(size_t context);
  [[nodiscard]] bool lingering(size_t context) const { return context == current_ && idle() && !dry(); }
  void set_time_slice(size_t context, Duration length);
  /// Its process has died.
  void discard(size_t context);

  /// When a context next runs dry or is interrupted. `advance` must not pass it.
  [[nodiscard]] Time next_change() const;
  void advance(Time now);

  [[nodiscard]] Duration in_flight(size_t context) const { return contexts_[context].in_flight; }
  [[nodiscard]] Duration done(size_t context) const { return contexts_[context].done; }
  /// Whether a test finds the context on the device, now and after `span`.
  [[nodiscard]] bool present(size_t context, Duration span) const;
  [[nodiscard]] bool idle() const { return in_flight(current_) == Duration{}; }

 private:
  struct Context {
    Duration in_flight{};
    Duration done{};
    Duration linger{};
    Duration time_slice = kUsualTimeSlice;
    bool interrupted = false;
  };

  [[nodiscard]] bool dry() const { return idle() && contexts_[current_].linger == Duration{}; }
  [[nodiscard]] std::optional<size_t> next_pending() const;
  void schedule();

  Driver driver_;
  std::vector<Context> contexts_;
  size_t current_ = 0;
  Time now_;
  Time switched_in_at_;
  Time works_from_;
  Time slice_ends_at_;
  /// What is left of lingering runs beside the next work, and a test of presence waits behind it.
  Time barriers_end_at_ = kLongAgo;
};

}  // namespace gpuslice::sim
