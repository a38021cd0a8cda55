#pragma once

#include <string>
#include <vector>

#include "admission/admission.h"

namespace gpuslice::cli {

/// Throws if the command is a program that the guests cannot be loaded into.
void require_loadable(const std::string& command);

/// So that the slice's first process can keep them from its start.
void make_tables(const admission::Admitted& slice);

/// What a program starts with, to be in the slice. `hold_fd` is negative if it inherits no lock.
std::vector<std::string> environment_in(const SliceDir& dir, const std::string& name, const std::string& guests,
                                        int hold_fd);

/// Becomes the command, inside the slice that its `hold` keeps alive. So its streams, terminal, signals and
/// exit status are its own. Returns our exit status if that fails.
int become(const std::string& program, const std::vector<std::string>& command, const admission::Admitted& slice,
           const std::string& guests);
/// The same, with this environment.
int execute(const std::string& program, const std::vector<std::string>& command, char* const* environment);
/// The same, in no slice.
int become_deviceless(const std::string& program, const std::vector<std::string>& command);

}  // namespace gpuslice::cli
