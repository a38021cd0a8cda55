// What `top` shows, as lines of text.
#pragma once

#include "cli/top/snapshot.h"

namespace gpuslice::cli {

struct Style {
  size_t width = 80;
  bool colour = false;
  bool unicode = false;
};

struct Line {
  std::string text;
  /// The slice that it shows, if any, and on which device.
  std::string slice;
  size_t device = 0;
};

constexpr std::array kOrders{"age", "name", "memory", "use", "held"};

/// `order` is an index into kOrders. `filter` is part of a name or of a user's, in any case.
std::vector<Line> draw(Snapshot snapshot, const Style& style, size_t order, const std::string& filter);

/// In ASCII, and exactly this wide.
std::string fitted(std::string_view text, size_t width);

}  // namespace gpuslice::cli
