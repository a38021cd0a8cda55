#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace gpuslice {

/// A failure whose text is fit to show: it names the value, the cause and the way out.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The error for a failed system call, from errno.
inline Error system_error(std::string_view doing, std::string_view path) {
  return Error("cannot {} {}: {}", doing, path, std::generic_category().message(errno));
}

/// Writes "gpuslice: TEXT" to stderr in one call, without the heap or stdio.
void say(std::string_view text) noexcept;
/// Whether GPUSLICE_QUIET silences the notices that explain no failure of gpuslice's own.
bool quiet() noexcept;

}  // namespace gpuslice
