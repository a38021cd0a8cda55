#pragma once

#include <string>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace gpuslice {

struct Address {
  /// Empty if none was given.
  std::string host;
  uint16_t port = 0;
};

/// HOST:PORT, [IPV6]:PORT, :PORT or PORT.
inline Address parse_address(std::string_view text) {
  text = trim(text);
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon != std::string_view::npos ? colon : 0);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::string_view port = text.substr(colon + 1);
  if (port.empty() || port.find_first_not_of("0123456789") != std::string_view::npos)
    throw Error("must be HOST:PORT or :PORT");
  return {std::string(host), static_cast<uint16_t>(parse_count(port, UINT16_MAX))};
}

}  // namespace gpuslice
