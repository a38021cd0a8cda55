// Calls dlopen from a library of its own. Under one name it is a library with a RUNPATH; under
// another, an OpenCL loader that knows nothing of layers.
#include <dlfcn.h>

extern "C" __attribute__((visibility("default"))) bool can_open(const char* file) {
  return dlopen(file, RTLD_LAZY) != nullptr;
}
