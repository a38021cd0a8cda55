#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

#include "core/posix.h"

namespace gpuslice::devices {

/// Whether an OpenCL loader reads OPENCL_LAYERS. Loaders offer no way to ask, and those without layers,
/// such as the CUDA toolkit's, ignore them in silence; but one that reads the variable holds its name.
inline bool supports_layers(const char* loader_path) {
  const File file(open(loader_path, O_RDONLY | O_CLOEXEC));
  const off_t size = lseek(file.fd(), 0, SEEK_END);
  if (size <= 0) return false;
  const Mapping image(file, static_cast<size_t>(size), PROT_READ);
  return std::string_view(image.as<char>(), static_cast<size_t>(size)).find("OPENCL_LAYERS") != std::string_view::npos;
}

}  // namespace gpuslice::devices
