// The variables that keep a new program in its slice. Nothing here uses the heap, because it also runs between vfork
// and exec.
#pragma once

#include <array>
#include <span>
#include <string_view>

namespace gpuslice {

/// The slice's directory.
constexpr std::string_view kSliceVariable = "GPUSLICE_SLICE";
/// Where the slice's files are open, in case their paths are lost; see guest/process/slice_files.h.
constexpr std::string_view kFilesVariable = "GPUSLICE_FILES";
/// Names a descriptor that keeps the slice alive across exec, until the new program has joined it.
constexpr std::string_view kHoldVariable = "GPUSLICE_HOLD_FD";

/// For the programs themselves: the name of the innermost slice.
constexpr const char* kNameVariable = "GPUSLICE_NAME";
/// With the guest preloaded, it puts a program that is in no slice into that of its user's logins.
constexpr const char* kLoginVariable = "GPUSLICE_LOGIN";

/// The PID of a program with HAMi's variables that has no device to be limited on, and so starts in no slice.
constexpr const char* kDevicelessVariable = "GPUSLICE_DEVICELESS";

/// Loaders pass over a guest that they cannot load. So a program starts with these set to a value under which no
/// driver shows a device, and only the guest puts its own values back.
constexpr std::array<std::string_view, 7> kHidingVariables{
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES", "OCL_ICD_VENDORS",
    "OCL_ICD_FILENAMES",    "VK_DRIVER_FILES",   "VK_ICD_FILENAMES"};
constexpr std::string_view kHidden = "hidden-unless-gpuslice-is-loaded";

struct Confinement {
  std::string_view slice_dir;
  /// Where the guests are; empty if they are lost.
  std::string_view lib_dir;
  std::string_view files;
  int hold_fd = -1;
};

/// The entries that name the guests, the slice and its files come first in the result of `confine`; this many.
constexpr size_t kGuestVariables = 7;

/// The room that `confine` needs, in pointers.
size_t confined_size(char* const* environment, const Confinement& confinement) noexcept;

/// A copy of `environment`, built in `room`, that leads to this slice and to no other. The program's own entries are
/// kept.
char** confine(char* const* environment, const Confinement& confinement, std::span<char*> room) noexcept;

/// Likewise, one that leads to no slice, and has the program's own values. The room is that for an empty Confinement.
char** release(char* const* environment, std::span<char*> room) noexcept;

/// Undoes the hiding in place, and removes the hold.
void reveal_devices(char** environment) noexcept;

/// Null if it is not set.
char* variable_in(char* const* environment, std::string_view name) noexcept;

}  // namespace gpuslice
