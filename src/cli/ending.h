#pragma once

#include "state/record.h"
#include "state/slice_dir.h"

namespace gpuslice::cli {

constexpr Duration kUsualGrace = 10s;

/// A slice that can be watched and ended even after its paths have been removed.
class OpenSlice {
 public:
  explicit OpenSlice(const SliceDir& dir);

  [[nodiscard]] bool running() const;
  /// SIGTERM, and SIGKILL after `grace`. False if a process is left that this user cannot signal.
  bool end(Ending why, Duration grace) const;
  /// The same for some of its processes, by the PIDs that they know. Each is given `notice` on its stderr.
  bool end_only(const std::set<pid_t>& own_pids, Duration grace, std::string_view notice) const;

  const SliceDir dir;
  const File record;
  const File membership;

 private:
  /// A client that dies with work in flight can hang the server's other clients.
  void terminate_mps_clients() const;
};

}  // namespace gpuslice::cli
