#pragma once

#include <string_view>

namespace gpuslice::guest {

/// For a constructor, before the program runs: starts it again with `item` first in one of the dynamic loader's lists.
/// Returns only if that fails.
void restart_with(std::string_view list, std::string_view item, char** words);

}  // namespace gpuslice::guest
