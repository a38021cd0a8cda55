// What a user asked for, as it was typed. Refusals quote it.
#pragma once

#include <map>
#include <vector>

#include "base/flag.h"
#include "base/units.h"

namespace gpuslice::admission {

/// What `run` and `set` have in common.
struct SettingFlags {
  Flag memory;
  Flag compute;
  Flag min_compute;
  Flag weight;
  Flag priority;
  /// In place of `memory`: a limit for each device index, and where they came from.
  std::map<size_t, Bytes> limits;
  std::string limits_source;
};

/// What `run` and `cdi` have in common.
struct SliceFlags {
  std::vector<std::string> devices;
  SettingFlags settings;
  Flag name;
  bool wait = false;
  /// It implies `wait`.
  Flag wait_timeout;
  bool swap = false;
  /// Only `run` has these.
  Flag time;
  Flag idle_timeout;
  bool concurrent = false;
  Flag sm_share;
};

}  // namespace gpuslice::admission
