// A login lasts for weeks, so its time limits apply to each process that uses a GPU, and spare all the others.
#pragma once

#include <map>

#include "cli/ending.h"
#include "state/ledger.h"

namespace gpuslice::cli {

class LoginLimits {
 public:
  LoginLimits(const OpenSlice& slice, const Record& record, const Ledger& ledger)
      : slice_(slice), record_(record), ledger_(ledger) {}

  /// Returns how soon it must be called again.
  Duration enforce();

 private:
  const OpenSlice& slice_;
  const Record& record_;
  const Ledger& ledger_;
  /// When each process was first seen to hold memory.
  std::map<pid_t, Time> since_;
  Time in_use_at_;
};

}  // namespace gpuslice::cli
