#include "base/installation.h"

#include <sys/auxv.h>

#include <filesystem>

#include "base/error.h"

namespace gpuslice {

namespace fs = std::filesystem;

std::string installed_guests() {
  // Not /proc/self/exe, which follows a program that an upgrade moves aside, to where anyone can make its neighbours.
  static const std::string found = [] {
    std::error_code moved;
    const fs::path started = fs::canonical(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), moved);
    if (moved) throw Error("gpuslice was moved or removed as it started; run it again");
    return started.parent_path().parent_path() / "lib/gpuslice";
  }();
  return found;
}

}  // namespace gpuslice
