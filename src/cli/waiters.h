// The queue, as `ps` and `top` show it.
#pragma once

#include "admission/queue.h"

namespace gpuslice::cli {

struct WaiterView {
  std::string name;
  /// From 1, among those that wait in the same slice, or in none.
  size_t place = 0;
  uid_t owner = 0;
  std::optional<pid_t> pid;
  std::optional<std::string> parent;
  admission::Request request;
  admission::Lack lack{};
  /// The figures.
  std::string reason;
  bool stopped = false;

  [[nodiscard]] Duration waited() const { return Clock::now() - request.arrived; }
};

std::vector<WaiterView> view_waiters(const std::string& state_dir);

}  // namespace gpuslice::cli
