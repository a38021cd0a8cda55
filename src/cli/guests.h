// A slice's lib directory: the links through which its programs load the guests.
#pragma once

#include <optional>

#include "devices/inventory.h"
#include "state/slice_dir.h"

namespace gpuslice::cli {

/// Links the guests that lie beside this program, and the real libraries that they stand in for.
void link_guests(const SliceDir& dir, const devices::Inventory& inventory);

/// A slice inside another loads the same libraries as it.
void copy_guest_links(const SliceDir& dir, const SliceDir& outer);

}  // namespace gpuslice::cli
