#pragma once

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <string>

#include "base/error.h"

namespace gpuslice::devices {

/// A vendor's library, opened at run time so that one build serves every machine. It stays loaded.
class Library {
 public:
  explicit Library(const char* name, int flags = 0) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL | flags)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  [[nodiscard]] std::string path() const {
    link_map* map = nullptr;
    dlinfo(handle_, RTLD_DI_LINKMAP, &map);
    return std::filesystem::absolute(map->l_name);
  }

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) throw Error("{} lacks {}", path(), name);
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  void* handle_;
};

#define GPUSLICE_FIND(library, name) (library).find<decltype(::name)>(#name)

/// Looked up once, in a library that is the same at every call.
#define GPUSLICE_ENTRY(library, name)                           \
  [] {                                                          \
    static auto* const function = GPUSLICE_FIND(library, name); \
    return function;                                            \
  }()

}  // namespace gpuslice::devices
