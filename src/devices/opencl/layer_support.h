#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

#include "core/posix.h"

namespace gpuslice::devices {

/// Loaders offer no way to ask which variables they read, but one that reads a variable holds its name.
inline bool loader_reads(const char* loader_path, std::string_view variable) {
  const File file(open(loader_path, O_RDONLY | O_CLOEXEC));
  const off_t size = lseek(file.fd(), 0, SEEK_END);
  if (size <= 0) return false;
  const Mapping image(file, static_cast<size_t>(size), PROT_READ);
  return std::string_view(image.as<char>(), static_cast<size_t>(size)).find(variable) != std::string_view::npos;
}

/// An OpenCL loader without layers, such as the CUDA toolkit's, ignores them in silence.
inline bool supports_layers(const char* loader_path) { return loader_reads(loader_path, "OPENCL_LAYERS"); }

}  // namespace gpuslice::devices
