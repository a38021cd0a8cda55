// The directory of one user's MPS server on one device.
#pragma once

#include <vector>

#include "state/record.h"

namespace gpuslice {

/// Newer drivers have another protocol too, which a variable chooses.
constexpr const char* kMpsProtocol = "2";

struct MpsDir {
  static constexpr std::string_view kPrefix = "mps-v1.";

  MpsDir(const std::string& state_dir, uid_t user, const Device& device);
  explicit MpsDir(std::string its_path) : path(std::move(its_path)) {}

  /// An MpsServer. Its keeper locks the first byte.
  [[nodiscard]] std::string note() const { return path + "/server"; }
  /// MPS opens its sockets to everyone, so only the user can enter this.
  [[nodiscard]] std::string pipes() const { return path + "/pipes"; }

  std::string path;
};

struct MpsServer {
  static constexpr FormatTag kTag{{"gpuslice-mp"}, 1};

  FormatTag tag = kTag;
  Device device;
  /// Its own, without its clients'. Zero if the driver does not say.
  Bytes memory;
  pid_t pid = 0;
  uid_t user = 0;
};

/// Those that are kept now.
std::vector<MpsServer> list_mps_servers(const std::string& state_dir);

}  // namespace gpuslice
