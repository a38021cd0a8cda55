// What Slurm has given a job on this node, as scontrol tells it.
#pragma once

#include <string>
#include <vector>

#include "base/units.h"

namespace gpuslice::cli {

struct Shards {
  /// As `--device` takes it.
  std::string device;
  Fraction part;
};

/// None for a job with whole GPUs, or with none. Throws if Slurm cannot be asked.
std::vector<Shards> shards_of(const std::string& job, const std::string& node);

}  // namespace gpuslice::cli
