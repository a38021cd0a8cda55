// The variables that bring the guests into a program. Nothing here uses the heap, because it also
// runs between vfork and exec.
#pragma once

#include <span>
#include <string_view>

namespace gpuslice {

/// Names a descriptor that keeps the slice alive across exec, until the new program has joined it.
constexpr const char* kHoldVariable = "GPUSLICE_HOLD_FD";

/// The entries that `confine` writes come first in its result; this many, without the hold.
constexpr size_t kGuestVariables = 4;

/// The room that `confine` needs, in pointers.
size_t confined_size(char* const* environment, std::string_view lib_dir) noexcept;

/// A copy of `environment`, built in `room`, that loads the guests from `lib_dir` and from no other
/// slice. The program's own entries are kept. `hold_fd` may be -1.
char** confine(char* const* environment, std::string_view lib_dir, int hold_fd, std::span<char*> room) noexcept;

/// Whether `environment` is that of a new slice inside the one at `slice_dir`.
bool enters_inner_slice(char* const* environment, std::string_view slice_dir) noexcept;

}  // namespace gpuslice
