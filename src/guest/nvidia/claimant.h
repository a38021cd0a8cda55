// A process's row in the machine's swap file.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/board.h"
#include "core/residency.h"
#include "guest/slice.h"

namespace gpuslice::guest::nvidia {

/// Runs the residency policy on the shared file and on what NVML says is free. Any thread may call it.
class Claimant {
 public:
  struct Holding {
    Bytes resident;
    Bytes away;
  };
  /// By the slice's devices.
  using Holdings = std::array<Holding, kMaxDevices>;

  Claimant(const Slice& slice, bool fixed);
  Claimant(const Claimant&) = delete;
  Claimant& operator=(const Claimant&) = delete;
  ~Claimant();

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
  void ring();
  /// In a forked child, where the lock may be held for good.
  void abandon() noexcept { board_->close(); }

 private:
  std::vector<Claim> read(Time now);
  void publish();

  const Slice& slice_;
  std::mutex mutex_;
  std::unique_ptr<Board<Claim>> board_;
  Residency residency_;
  Claim published_;
  Bell bell_{};
};

}  // namespace gpuslice::guest::nvidia
