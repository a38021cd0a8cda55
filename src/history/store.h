// The jobs that have run. Each user writes only their own databases; docs/architecture.md gives the schema.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace gpuslice::history {

using Date = std::chrono::sys_time<std::chrono::milliseconds>;

inline Date today() { return std::chrono::floor<Date::duration>(std::chrono::system_clock::now()); }

struct Job {
  uint64_t id = 0;
  /// Whose file it was in.
  uid_t user = 0;
  std::string name;
  std::string program;
  /// With its arguments, which can hold secrets. Empty for a reader who may not see them.
  std::string command;
  std::string devices;
  std::string boot;
  std::string state_dir;
  Date started;
  /// When it ended, or else when it was last seen running.
  Date seen;
  /// "ended", "stopped", "time" or "idle"; empty while it has not been seen to end.
  std::string reason;
  Duration queued{};
  Duration device_time{};
  Bytes peak;
  /// On all its devices; zero for none.
  Bytes limit;
  uint64_t refusals = 0;
  /// For a concurrent slice, what its server itself had; it is not in `peak`.
  std::optional<Bytes> mps_server;
};

/// The one in GPUSLICE_HISTORY, or the system's if it exists, or this user's own.
std::string directory();
std::string this_boot();

/// Adds it, or replaces what was written of it. `with_command` is needed only once.
void write(const std::string& directory, const Job& job, bool with_command);

/// In order of their starts. A file that cannot be read is reported, and left out.
std::vector<Job> read(const std::string& directory, std::optional<uid_t> user, Date since);

}  // namespace gpuslice::history
