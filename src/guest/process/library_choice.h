#pragma once

namespace gpuslice::guest {

/// dlopen's arguments.
struct LibraryChoice {
  const char* file;
  int flags;
};

/// What to load when code at `caller` asks for this; a null file, after an explanation, to refuse.
LibraryChoice choose_library(LibraryChoice asked, const void* caller) noexcept;

}  // namespace gpuslice::guest
