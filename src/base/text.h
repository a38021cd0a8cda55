#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpuslice {

/// Without surrounding white space or a leading byte order mark.
std::string_view trim(std::string_view text);

std::string lower(std::string_view text);

/// With control characters replaced, so that it cannot steer a terminal.
std::string printable(std::string_view text);

/// Removes and returns the first item of a list, which any of `separators` ends.
constexpr std::string_view take_item(std::string_view& list, std::string_view separators) {
  const std::string_view item = list.substr(0, list.find_first_of(separators));
  list.remove_prefix(std::min(item.size() + 1, list.size()));
  return item;
}

constexpr std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }
constexpr std::string_view dir_name(std::string_view path) { return path.substr(0, path.rfind('/')); }

/// FNV-1a. Device IDs and checksums in state files depend on it, so it never changes.
constexpr uint64_t stable_hash(std::string_view bytes, uint64_t hash = 0xcbf29ce484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace gpuslice
