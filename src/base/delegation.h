// Programs that hand a job to a daemon outside the slice, where nothing can hold it.
#pragma once

namespace gpuslice {

/// Says so, if this command is one of them. Safe between vfork and exec.
/// In a login or a job, nobody expects Slurm to keep the slice, so `with_slurm` is false there.
void note_delegation(const char* file, char* const* arguments, bool with_slurm) noexcept;

}  // namespace gpuslice
