#pragma once

#include <functional>
#include <vector>

namespace gpuslice::measure {

/// Gives a driver's objects back, last first.
class Release {
 public:
  Release() = default;
  Release(const Release&) = delete;
  Release& operator=(const Release&) = delete;
  ~Release() {
    for (; !steps_.empty(); steps_.pop_back()) steps_.back()();
  }

  template <class Function, class... Args>
  void later(Function function, Args... arguments) {
    steps_.emplace_back([=] { function(arguments...); });
  }

 private:
  std::vector<std::function<void()>> steps_;
};

}  // namespace gpuslice::measure
