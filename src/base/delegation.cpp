#include "base/delegation.h"

#include <unistd.h>

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice {
namespace {

struct Delegator {
  std::string_view program;
  /// An argument that it must have, if any.
  std::string_view verb;
  std::string_view notice;
  bool of_slurm = false;
};

constexpr std::string_view kToDocker =
    "Docker's daemon runs containers outside this slice, without its limits; give a container one with `gpuslice cdi`";

constexpr std::array<Delegator, 7> kDelegators{{
    {"docker", "run", kToDocker},
    {"docker", "exec", kToDocker},
    {"docker", "up", kToDocker},
    {"systemd-run", "",
     "systemd runs a service outside this slice, without its limits; put `gpuslice run` after systemd-run"},
    {"sbatch", "", "Slurm runs that job outside this slice, without its limits; put `gpuslice run` in its script",
     true},
    {"srun", "", "Slurm runs that step outside this slice, without its limits; put `gpuslice run` after srun", true},
    {"at", "", "atd runs that job outside this slice, without its limits; put `gpuslice run` in the job"},
}};

}  // namespace

void note_delegation(const char* file, char* const* arguments, bool with_slurm) noexcept {
  for (const Delegator& each : kDelegators) {
    if (file == nullptr || base_name(file) != each.program || (each.of_slurm && !with_slurm)) continue;
    bool asked = each.verb.empty();
    for (char* const* word = arguments; word != nullptr && *word != nullptr; ++word) asked |= *word == each.verb;
    // A shell may try each directory of its path.
    if (asked && !quiet() && (base_name(file) == file || access(file, X_OK) == 0)) return say(each.notice);
  }
}

}  // namespace gpuslice
