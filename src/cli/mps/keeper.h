// A detached process keeps a user's MPS server on a device for as long as a concurrent slice needs it. The first to
// lock the server's note is the keeper, and each new slice asks it, through a socket, to see that the server is sound.
#pragma once

#include "state/registry.h"

namespace gpuslice::cli {

/// Throws unless NVIDIA's programs are installed.
void require_mps_programs();

/// For a concurrent slice that has been admitted. Returns once its server takes clients, or throws with the cause.
void require_mps_server(const std::string& state_dir, const Record& record);

}  // namespace gpuslice::cli
