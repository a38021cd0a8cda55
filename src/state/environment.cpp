#include "state/environment.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "state/slice_dir.h"

namespace gpuslice {
namespace {

struct List {
  std::string_view name;
  std::string_view separators;
  /// What it names in the directory of guests; empty for the directory itself.
  std::string_view file;
  /// Where our entry goes. The search path must find us first; sanitizers must be preloaded first;
  /// the last HSA tool is the first to see a call.
  bool first;
};

constexpr std::array<List, 4> kLists{{
    {"LD_PRELOAD", ": ", kPreloadName, false},
    {"LD_LIBRARY_PATH", ":", "", true},
    {"OPENCL_LAYERS", ":", kLayerName, true},
    {"HSA_TOOLS_LIB", " ", kToolName, false},
}};

/// AddressSanitizer otherwise refuses to start behind any preloaded library.
constexpr std::string_view kAsanVariable = "ASAN_OPTIONS";
constexpr std::string_view kAsanOption = "verify_asan_link_order=0";

/// Before the name of a hidden variable, for the program's own value.
constexpr std::string_view kOwn = "GPUSLICE_OWN_";

constexpr size_t kMostAdded = kGuestVariables + 1 + 2 * kHidingVariables.size();
constexpr size_t kEntryOverhead = 64;

std::span<char* const> entries(char* const* environment) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  return {environment, count};
}

std::string_view name_of(std::string_view entry) { return entry.substr(0, entry.find('=')); }

std::string_view value_of(char* const* environment, std::string_view name) {
  const char* value = variable_in(environment, name);
  return value != nullptr ? value : "";
}

bool is_hiding(std::string_view name) { return std::ranges::count(kHidingVariables, name) != 0; }

/// The entry that holds the program's own value of a hiding variable, or null.
char* own_entry(char* const* environment, std::string_view name) {
  char* value = variable_in(environment, name);
  if (value == nullptr) return nullptr;
  if (value != kHidden) return value - name.size() - 1;
  for (char* entry : entries(environment)) {
    const std::string_view saved = name_of(entry);
    if (saved.starts_with(kOwn) && saved.substr(kOwn.size()) == name) return entry + kOwn.size();
  }
  return nullptr;
}

bool from_some_slice(std::string_view item, const List& list) {
  if (list.file == kPreloadName) return base_name(item) == kPreloadName;  // also one that is in no slice
  const std::string_view lib = list.file.empty() ? item : dir_name(item);
  const bool of_slice = base_name(lib) == "lib" && base_name(dir_name(lib)).starts_with("slice.");
  return item.ends_with(list.file) && (of_slice || base_name(lib).starts_with(kGuestsPrefix));
}

bool is_replaced(std::string_view name) {
  return name == kSliceVariable || name == kFilesVariable || name == kHoldVariable || name == kAsanVariable ||
         name.starts_with(kOwn) || is_hiding(name) || std::ranges::count(kLists, name, &List::name) != 0;
}

size_t pointer_count(char* const* environment) { return entries(environment).size() + kMostAdded + 1; }

/// Entries at the start of a block, and their text after them.
struct Writer {
  char** next;
  char* text;

  void append(std::initializer_list<std::string_view> parts) {
    for (const std::string_view part : parts) text = std::ranges::copy(part, text).out;
  }

  void add(std::initializer_list<std::string_view> parts) {
    *next++ = text;
    append(parts);
    *text++ = '\0';
  }

  void add_list(const List& list, std::string_view old, std::string_view lib_dir) {
    const std::string_view separator = list.separators.substr(0, 1);
    const auto append_ours = [&] {
      if (!lib_dir.empty()) append({lib_dir, list.file.empty() ? "" : "/", list.file, separator});
    };
    *next++ = text;
    append({list.name, "="});
    const char* const start = text;
    if (list.first) append_ours();
    // An empty item is kept: in a search path it means the current directory.
    for (bool more = !old.empty(); more;) {
      more = old.find_first_of(list.separators) != std::string_view::npos;
      const std::string_view item = take_item(old, list.separators);
      const bool stand_in = base_name(item) == kCudaName && base_name(dir_name(item)).starts_with(kGuestsPrefix);
      if (!from_some_slice(item, list) && !(stand_in && lib_dir.empty())) append({item, separator});
    }
    if (!list.first) append_ours();
    if (text == start) ++text;
    text[-1] = '\0';
  }
};

}  // namespace

char* variable_in(char* const* environment, std::string_view name) noexcept {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    char* entry = *environment;
    if (std::strncmp(entry, name.data(), name.size()) == 0 && entry[name.size()] == '=') return entry + name.size() + 1;
  }
  return nullptr;
}

size_t confined_size(char* const* environment, const Confinement& confinement) noexcept {
  size_t text = kMostAdded * kEntryOverhead + kLists.size() * confinement.lib_dir.size() +
                confinement.slice_dir.size() + confinement.files.size();
  for (const std::string_view entry : entries(environment)) text += is_replaced(name_of(entry)) ? entry.size() : 0;
  return pointer_count(environment) + text / sizeof(char*) + 1;
}

char** confine(char* const* environment, const Confinement& confinement, std::span<char*> room) noexcept {
  Writer out{room.data(), reinterpret_cast<char*>(room.data() + pointer_count(environment))};
  for (const List& list : kLists) out.add_list(list, value_of(environment, list.name), confinement.lib_dir);
  const std::string_view asan = value_of(environment, kAsanVariable);
  const bool lacking = asan.find(kAsanOption) == std::string_view::npos;
  out.add({kAsanVariable, "=", lacking ? kAsanOption : "", lacking && !asan.empty() ? ":" : "", asan});
  out.add({kSliceVariable, "=", confinement.slice_dir});
  out.add({kFilesVariable, "=", confinement.files});
  if (confinement.hold_fd >= 0) out.add({kHoldVariable, "=", fmt::format_int(confinement.hold_fd).c_str()});
  for (const std::string_view name : kHidingVariables) {
    out.add({name, "=", kHidden});
    if (const char* own = own_entry(environment, name)) out.add({kOwn, own});
  }
  for (char* entry : entries(environment)) {
    if (!is_replaced(name_of(entry))) *out.next++ = entry;
  }
  *out.next = nullptr;
  return room.data();
}

char** release(char* const* environment, std::span<char*> room) noexcept {
  char** const released = confine(environment, {}, room);
  reveal_devices(released);
  char** next = released;
  for (char* entry : entries(released)) {
    const std::string_view name = name_of(entry);
    const std::string_view value = std::string_view(entry).substr(std::min(name.size() + 1, std::strlen(entry)));
    const bool ours = name == kSliceVariable || name == kFilesVariable || name == kNameVariable ||
                      (name == kAsanVariable && value == kAsanOption) ||
                      (value.empty() && std::ranges::count(kLists, name, &List::name) != 0) ||
                      (is_hiding(name) && base_name(dir_name(value)).starts_with(kGuestsPrefix));
    if (!ours) *next++ = entry;
  }
  *next = nullptr;
  return released;
}

void reveal_devices(char** environment) noexcept {
  if (environment == nullptr) return;
  std::array<char*, kHidingVariables.size()> own{};
  std::ranges::transform(kHidingVariables, own.begin(), [&](auto name) { return own_entry(environment, name); });
  char** next = environment;
  for (char* entry : entries(environment)) {
    const std::string_view name = name_of(entry);
    if (is_hiding(name)) entry = own.at(std::ranges::find(kHidingVariables, name) - kHidingVariables.begin());
    if (entry != nullptr && !name.starts_with(kOwn) && name != kHoldVariable) *next++ = entry;
  }
  *next = nullptr;
}

}  // namespace gpuslice
