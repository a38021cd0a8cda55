#pragma once

#include <string>

namespace gpuslice {

/// The directory of the guests that were installed with this program.
std::string installed_guests();

}  // namespace gpuslice
