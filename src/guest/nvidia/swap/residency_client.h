// A process's row in the machine's swap file.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "guest/slice.h"
#include "state/shared_table.h"
#include "swap/residency.h"

namespace gpuslice::guest::nvidia {

/// Runs the residency policy on the shared file and on what NVML says is free. Any thread may call it.
class ResidencyClient {
 public:
  struct Holding {
    Bytes resident;
    Bytes away;
  };
  /// By the slice's devices.
  using Holdings = std::array<Holding, kMaxDevices>;

  using Table = std::shared_ptr<SharedTable<ResidencyEntry>>;
  static Table open_table(const Slice& slice);

  /// It gives up the table's row when it ends.
  ResidencyClient(const Slice& slice, Table table, bool fixed);
  ResidencyClient(const ResidencyClient&) = delete;
  ResidencyClient& operator=(const ResidencyClient&) = delete;
  ~ResidencyClient();

  void hold(const Holdings& holdings);
  Residency::Orders consult(const Residency::Input& input, Obstacle obstacle);
  /// Else others would make room again for what is being allocated.
  void stop_asking();

  /// Tells the others that `size` is about to be allocated, until the next announcement.
  void announce(size_t device, Bytes size);
  /// Whether what was announced can be had now, leaving `spare` free.
  bool may_take(size_t device, Bytes spare);
  /// Both. If the answer is no, the announcement is withdrawn.
  bool ask_to_take(size_t device, Bytes size, Bytes spare);

  /// Sleeps until something has changed since the last `consult`. Only the thread that consults may call it.
  void wait(Duration timeout);
  void wake_waiters();
  /// In a forked child, where the lock may be held for good.
  void abandon() noexcept { table_->close(); }

 private:
  std::vector<ResidencyEntry> read(Time now);
  void publish();

  const Slice& slice_;
  std::mutex mutex_;
  Table table_;
  Residency residency_;
  ResidencyEntry published_;
  WakeFutex wake_futex_{};
};

}  // namespace gpuslice::guest::nvidia
