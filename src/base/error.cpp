#include "base/error.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

namespace gpuslice {

void say(std::string_view text) noexcept {
  const auto part = [](std::string_view s) { return iovec{const_cast<char*>(s.data()), s.size()}; };
  const std::array parts{part("gpuslice: "), part(text), part("\n")};
  const int saved = errno;
  if (syscall(SYS_writev, STDERR_FILENO, parts.data(), parts.size()) < 0) errno = saved;
}

bool quiet() noexcept {
  const char* value = getenv("GPUSLICE_QUIET");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace gpuslice
