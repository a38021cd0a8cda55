#pragma once

#include <atomic>

#include "guest/process/level.h"
#include "state/shared_table.h"

namespace gpuslice::guest {

/// Stops a process's queued work within moments of a higher slice wanting the device, so that the
/// process can queue ahead and sleep. Queues wait on `word` between short batches. It is nearly always
/// open, and never shut for longer than kLongestHold.
///
/// It has a thread of its own that takes no lock and makes no driver call: any other thread may be
/// stuck in the driver, behind the brake.
class Brake {
 public:
  static constexpr Duration kLongestHold = 20ms;

  Brake(const std::string& state_dir, const Uuid& device, const Record& outermost);

  /// On a page of its own. Queued work goes on while it is not zero.
  [[nodiscard]] uint32_t* word() const { return word_; }
  /// A wait on the word has just been queued.
  void arm(Time now) noexcept;
  [[nodiscard]] bool shut() const { return std::atomic_ref(*word_).load() == 0; }
  [[nodiscard]] Time last_shut() const { return last_shut_; }

 private:
  [[noreturn]] void watch();

  const Record& record_;
  SharedTable<SchedEntry> table_;
  uint32_t* word_;
  std::atomic<Time> armed_at_{kLongAgo};
  std::atomic<Time> last_shut_{kLongAgo};
  std::atomic<uint32_t> asleep_{0};
};

}  // namespace gpuslice::guest
