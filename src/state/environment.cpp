#include "state/environment.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "state/slice_dir.h"

namespace gpuslice {
namespace {

struct Variable {
  std::string_view prefix;
  std::string_view separators;
  /// What it names in the lib directory; empty for the directory itself.
  std::string_view file;
  /// Where our entry goes. The search path must find us first; sanitizers must be preloaded first;
  /// the last HSA tool is the first to see a call.
  bool first;
};

constexpr std::array<Variable, kGuestVariables> kVariables{{
    {"LD_PRELOAD=", ": ", kPreloadName, false},
    {"LD_LIBRARY_PATH=", ":", "", true},
    {"OPENCL_LAYERS=", ":", kLayerName, true},
    {"HSA_TOOLS_LIB=", " ", kToolName, false},
}};

constexpr size_t kEntryOverhead = 64;

std::span<char* const> entries(char* const* environment) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  return {environment, count};
}

std::string_view value_of(char* const* environment, std::string_view prefix) {
  for (const std::string_view entry : entries(environment)) {
    if (entry.starts_with(prefix)) return entry.substr(prefix.size());
  }
  return {};
}

bool from_some_slice(std::string_view item, const Variable& variable) {
  if (variable.file == kPreloadName) return base_name(item) == kPreloadName;  // also one that is in no slice
  const std::string_view lib = variable.file.empty() ? item : dir_name(item);
  return item.ends_with(variable.file) && base_name(lib) == "lib" && base_name(dir_name(lib)).starts_with("slice.");
}

char* append(char* out, std::string_view text) { return std::copy(text.begin(), text.end(), out); }

char* write_variable(char* out, const Variable& variable, std::string_view old, std::string_view lib_dir) {
  const auto append_ours = [&] {
    out = append(out, lib_dir);
    if (!variable.file.empty()) out = append(append(out, "/"), variable.file);
    *out++ = variable.separators.front();
  };
  out = append(out, variable.prefix);
  if (variable.first) append_ours();
  // An empty item is kept: in a search path it means the current directory.
  for (bool more = !old.empty(); more;) {
    more = old.find_first_of(variable.separators) != std::string_view::npos;
    const std::string_view item = take_item(old, variable.separators);
    if (!from_some_slice(item, variable)) out = append(append(out, item), variable.separators.substr(0, 1));
  }
  if (!variable.first) append_ours();
  out[-1] = '\0';
  return out;
}

bool is_replaced(std::string_view entry) {
  return entry.substr(0, entry.find('=')) == kHoldVariable ||
         std::any_of(kVariables.begin(), kVariables.end(),
                     [&](const Variable& variable) { return entry.starts_with(variable.prefix); });
}

size_t pointer_count(char* const* environment) { return entries(environment).size() + kVariables.size() + 2; }

}  // namespace

size_t confined_size(char* const* environment, std::string_view lib_dir) noexcept {
  size_t text = kEntryOverhead;
  for (const Variable& variable : kVariables) {
    text += value_of(environment, variable.prefix).size() + lib_dir.size() + kEntryOverhead;
  }
  return pointer_count(environment) + text / sizeof(char*) + 1;
}

char** confine(char* const* environment, std::string_view lib_dir, int hold_fd, std::span<char*> room) noexcept {
  char** next = room.data();
  char* text = reinterpret_cast<char*>(room.data() + pointer_count(environment));
  for (const Variable& variable : kVariables) {
    *next++ = text;
    text = write_variable(text, variable, value_of(environment, variable.prefix), lib_dir);
  }
  if (hold_fd >= 0) {
    *next++ = text;
    text = append(append(text, kHoldVariable), "=");
    *std::to_chars(text, text + kEntryOverhead / 2, hold_fd).ptr = '\0';
  }
  for (char* entry : entries(environment)) {
    if (!is_replaced(entry)) *next++ = entry;
  }
  *next = nullptr;
  return room.data();
}

bool enters_inner_slice(char* const* environment, std::string_view slice_dir) noexcept {
  const Variable& preload = kVariables.front();
  for (std::string_view list = value_of(environment, preload.prefix); !list.empty();) {
    const std::string_view item = take_item(list, preload.separators);
    if (from_some_slice(item, preload) && dir_name(dir_name(dir_name(item))) == slice_dir) return true;
  }
  return false;
}

}  // namespace gpuslice
