// Processes that each run the real scheduler, on a modelled device and a simulated clock. A process does what
// guest/pacing does with threads: it launches when the plan lets it, samples itself, and publishes its entry.
#pragma once

#include <deque>
#include <map>
#include <random>
#include <vector>

#include "device.h"
#include "jobs.h"
#include "sched/linger.h"
#include "sched/scheduler.h"
#include "state/meter.h"

namespace gpuslice::sim {

/// Any of it may be changed between runs.
struct Spec {
  Job job;
  Priority priority = Priority::kNormal;
  uint32_t weight = kDefaultWeight;
  double minimum = 0;
  double cap = 1;
  /// Processes with the same number are one slice. With none, each is its own.
  uint64_t slice = 0;
  /// If there is one, the process is in no slice, and has this time slice.
  std::optional<Duration> bare;
  /// Whether it can see that it is on the device. With OpenCL it cannot.
  bool sees_presence = true;
  /// The part of its samples that wrongly find it absent.
  double false_absence = 0;
  /// The part of its sparse samples that come so late that its kernel has ended.
  double false_idleness = 0;
  /// The spare stream, if any, whose lingering its own work waits for.
  std::optional<size_t> shared_stream;

  enum State : uint8_t { kRunning, kIdle, kStopped, kDead } state = kRunning;
};

/// What one process did in one run. Shares are percent of the time.
struct Outcome {
  double share = 0;
  double charged = 0;
  double steps_per_s = 0;
  Duration mean{};
  Duration p99{};
  Duration longest_hold{};
  std::string_view held_for;
  Duration most_in_flight{};
  /// Percent of its launches that had to ask the scheduler.
  double counted = 0;
  int samples = 0;
  int presence_tests = 0;
  int lingers = 0;
  /// How often it went on after a hold, and how often its time slice changed.
  int restarts = 0;
  int time_slice_changes = 0;
};

struct Result {
  const Outcome& operator[](size_t process) const { return processes[process]; }
  [[nodiscard]] double total() const;

  std::vector<Outcome> processes;
  /// Percent of the time that the device was idle while a process was held.
  double wasted = 0;
};

class Simulation {
 public:
  explicit Simulation(const std::vector<Spec>& specs, Driver driver = Driver::kHonours, uint32_t seed = 1);

  Result run(Duration length);
  /// After the processes have had time to settle.
  Result measure(Duration length = 3s) {
    run(500ms);
    return run(length);
  }

  Spec& operator[](size_t process) { return processes_[process].spec; }
  [[nodiscard]] Duration time_slice(size_t process) const { return processes_[process].time_slice; }
  [[nodiscard]] Time now() const { return now_; }

  /// Entries that no process wrote.
  std::vector<SchedEntry> forged;
  /// While this is set, nobody sees anybody else.
  bool table_lost = false;

 private:
  struct Process {
    Process(const Spec& given, size_t its_context, uint64_t slice, Meter& its_meter)
        : spec(given), context(its_context), meter(its_meter), scheduler(slice, meter.virtual_time()) {}

    Spec spec;
    size_t context;
    Meter& meter;
    sched::Scheduler scheduler;
    sched::LingerPredictor linger;
    SchedEntry published;
    Duration time_slice = Device::kUsualTimeSlice;
    Time time_slice_set_at = kLongAgo;

    // The launching thread
    Time acts_at;
    int launched = 0;
    int steps = 0;
    double pace = 1;
    Time step_began;
    bool awaits_device = false;
    bool waits_to_launch = false;
    std::optional<Time> held_since;

    // The monitor
    Time samples_at = Time::max();
    Time sampled_at;
    Time worked_at = kLongAgo;
    bool touched = false;
    bool was_busy = false;

    Outcome outcome;
    Duration charged{};
    int launches = 0;
    std::vector<Duration> latencies;
  };

  void act(Process& process);
  bool admit(Process& process);
  void finish_step(Process& process);
  void sample(Process& process);
  void replan(Process& process, bool wants);
  void advance(Time to);
  [[nodiscard]] Outcome conclude(Process& process, Duration done, Duration length) const;
  double uniform(double least, double most) { return least + (most - least) * static_cast<double>(random_()) / 0x1p32; }

  Driver driver_;
  Time now_{1h};
  Device device_;
  std::mt19937 random_;
  std::map<uint64_t, Meter> meters_;
  std::deque<Process> processes_;
  std::vector<SchedEntry> table_;
  Duration wasted_{};
};

}  // namespace gpuslice::sim
