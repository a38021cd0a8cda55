// `run` becomes the command, so a detached process watches its slice: it keeps the history, and enforces time limits.
#pragma once

#include <string>
#include <vector>

#include "admission/admission.h"

namespace gpuslice::cli {

/// Throws if the slice has a time limit, and no watcher can be started.
void start_watcher(const admission::Admitted& slice, const std::vector<std::string>& command);

/// Waits, for a moment at most, until watchers have written the starts of slices that are running and the ends of those
/// that are not.
void await_watchers(const std::string& state_dir);

}  // namespace gpuslice::cli
