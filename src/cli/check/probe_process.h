#pragma once

#include <string>
#include <vector>

#include "base/device.h"
#include "base/posix.h"

namespace gpuslice::cli {

/// This program, started again in a new slice to play a role in probe.h. It is killed if it is not finished.
class ProbeProcess {
 public:
  /// `answer` becomes its standard output.
  ProbeProcess(const Device& device, Api api, std::vector<std::string> flags, const std::string& role,
               const File& answer);
  ProbeProcess(const ProbeProcess&) = delete;
  ProbeProcess& operator=(const ProbeProcess&) = delete;
  ~ProbeProcess();

  // These throw what went wrong, in the probe's or the slice's own words.
  void finish() { reap(0); }
  void require_no_failure();

 private:
  void reap(int options);

  File errors_;
  pid_t pid_ = 0;
};

}  // namespace gpuslice::cli
