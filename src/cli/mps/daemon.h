// NVIDIA's MPS control daemon for one directory, through its own program.
#pragma once

#include <optional>

#include "base/program.h"
#include "state/mps_server.h"

namespace gpuslice::cli {

class MpsDaemon {
 public:
  static constexpr const char* kProgram = "nvidia-cuda-mps-control";

  /// Only `serve` needs a device.
  explicit MpsDaemon(MpsDir dir, const std::string& device = "");

  /// Starts or replaces whatever is missing or has faulted. Returns the server's PID, or throws with the cause.
  pid_t serve();
  /// Ends it and its server, whatever their clients do.
  void quit() const;
  /// Has the server end a client's work. Only then is it safe to kill.
  void terminate(pid_t client) const;

 private:
  [[nodiscard]] Answer ask(const std::string& command) const;
  /// Zero if it has none; nothing if it does not answer.
  [[nodiscard]] std::optional<pid_t> server() const;
  [[nodiscard]] bool is_sound(pid_t server) const;
  [[nodiscard]] std::string last_words() const;

  MpsDir dir_;
  std::vector<std::string> environment_;
};

}  // namespace gpuslice::cli
