#pragma once

#include <dlfcn.h>

#include <atomic>

namespace gpuslice::guest {

/// The function that one of our exports hides. Other libraries' constructors may call us before ours ran.
template <class Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  Function* get() noexcept {
    void* found = address_.load(std::memory_order_relaxed);
    if (found == nullptr) address_.store(found = dlsym(RTLD_NEXT, name_), std::memory_order_relaxed);
    return reinterpret_cast<Function*>(found);
  }

 private:
  const char* name_;
  std::atomic<void*> address_{nullptr};
};

}  // namespace gpuslice::guest
