#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

#include "base/posix.h"

namespace gpuslice::devices {

/// Loaders offer no way to ask which variables they read, but one that reads a variable holds its name.
inline bool library_mentions(const char* path, std::string_view name) {
  const File file(open(path, O_RDONLY | O_CLOEXEC));
  const off_t size = lseek(file.fd(), 0, SEEK_END);
  if (size <= 0) return false;
  const Mapping image(file, static_cast<size_t>(size), PROT_READ);
  return std::string_view(image.as<char>(), static_cast<size_t>(size)).find(name) != std::string_view::npos;
}

/// An OpenCL loader without layers, such as the CUDA toolkit's, ignores them in silence.
inline bool supports_layers(const char* loader_path) { return library_mentions(loader_path, "OPENCL_LAYERS"); }

}  // namespace gpuslice::devices
