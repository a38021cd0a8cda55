#include "base/host_memory.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/posix.h"
#include "base/text.h"

namespace gpuslice {
namespace {

std::string read_text(const std::string& path) {
  std::string text(8192, '\0');
  text.resize(File::try_open(path.c_str(), O_RDONLY).read(std::as_writable_bytes(std::span(text))));
  return text;
}

/// The number on the first line that starts with `key`.
std::optional<Bytes> read_number(const std::string& path, std::string_view key = "") {
  const std::string text = read_text(path);
  for (std::string_view lines = text; !lines.empty();) {
    const std::string_view line = take_item(lines, "\n");
    if (!line.starts_with(key)) continue;
    const std::string_view digits = trim(line.substr(key.size()));
    Bytes number;
    if (std::from_chars(digits.begin(), digits.end(), number.count).ec == std::errc{}) return number;
  }
  return std::nullopt;
}

struct Hierarchy {
  std::string_view controller, mount, limit, use, cache_key;
};

constexpr std::array<Hierarchy, 2> kHierarchies{{
    {"", "/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "},
    {"memory", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "},
}};

Bytes room_in(const std::string& root, const Hierarchy& hierarchy, std::string_view group) {
  const auto file = [&](std::string_view name) { return fmt::format("{}{}{}/{}", root, hierarchy.mount, group, name); };
  const Bytes outer = group.starts_with('/') ? room_in(root, hierarchy, dir_name(group)) : Bytes{UINT64_MAX};
  const std::optional<Bytes> limit = read_number(file(hierarchy.limit));
  if (!limit) return outer;
  const Bytes cache = read_number(file("memory.stat"), hierarchy.cache_key).value_or(Bytes{});
  return std::min(outer, *limit - (read_number(file(hierarchy.use)).value_or(Bytes{}) - cache));
}

}  // namespace

Bytes available_host_memory(const std::string& root) {
  const std::optional<Bytes> kib = read_number(root + "/proc/meminfo", "MemAvailable:");
  if (!kib) throw Error("cannot tell from /proc/meminfo how much host memory is available");
  Bytes least{kib->count * 1024};
  const std::string groups = read_text(root + "/proc/self/cgroup");
  for (std::string_view lines = groups; !lines.empty();) {
    std::string_view line = take_item(lines, "\n");
    take_item(line, ":");
    const std::string_view controller = take_item(line, ":");
    for (const Hierarchy& hierarchy : kHierarchies) {
      if (hierarchy.controller == controller) least = std::min(least, room_in(root, hierarchy, line));
    }
  }
  return least;
}

}  // namespace gpuslice
