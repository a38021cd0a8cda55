// Programs that hand a job to a daemon outside the slice, where nothing can hold it.
#pragma once

namespace gpuslice {

/// Says so, if this command is one of them. Safe between vfork and exec.
void note_delegation(const char* file, char* const* arguments) noexcept;

}  // namespace gpuslice
