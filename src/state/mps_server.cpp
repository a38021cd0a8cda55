#include "state/mps_server.h"

#include <fmt/format.h>

#include "base/text.h"

namespace gpuslice {

// A short name, since a socket's whole path has at most 107 bytes.
MpsDir::MpsDir(const std::string& state_dir, uid_t user, const Device& device)
    : path(fmt::format("{}/{}{}.{:08x}", state_dir, kPrefix, user, stable_hash(device.id()) >> 32U)) {}

std::vector<MpsServer> list_mps_servers(const std::string& state_dir) {
  std::vector<MpsServer> servers;
  for (const std::string& name : names_in(state_dir, MpsDir::kPrefix)) {
    const File note = File::try_open(MpsDir(fmt::format("{}/{}", state_dir, name)).note().c_str(), O_RDONLY);
    MpsServer server;
    if (note.read(writable_bytes_of(server)) != sizeof server || server.tag != MpsServer::kTag ||
        !note.any_locked(0, 1))
      continue;
    server.user = note.owner();
    servers.push_back(server);
  }
  return servers;
}

}  // namespace gpuslice
