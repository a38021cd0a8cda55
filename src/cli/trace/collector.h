#pragma once

#include <string>

#include "state/record.h"
#include "state/slice_dir.h"

namespace gpuslice::cli {

/// The version of what a trace holds, beyond Chrome's format.
constexpr int kTraceFormat = 1;

/// Leaves what the file holds, in case the slice is refused.
File open_trace(const std::string& path);

/// Starts a process outside the slice, which writes its events to `file` until it ends.
void start_collector(const SliceDir& dir, const Record& record, File file, const std::string& path);

}  // namespace gpuslice::cli
