#include "state/record.h"

#include <algorithm>

#include "base/error.h"

namespace gpuslice {

void FormatTag::require(const FormatTag& expected, const std::string& path) const {
  if (magic != expected.magic) throw Error("{} is damaged", path);
  if (version != expected.version) {
    throw Error("{} has format {}, and this gpuslice reads format {}; upgrade it", path, version, expected.version);
  }
}

std::optional<size_t> Record::find(const Uuid& uuid) const {
  for (size_t i = 0; i < device_count; ++i) {
    if (device_array[i].device.uuid == uuid) return i;
  }
  return std::nullopt;
}

std::optional<size_t> Record::find(const Device& device) const {
  for (size_t i = 0; i < device_count; ++i) {
    if (device.cpu == kHostCpu && device_array[i].device.cpu == kHostCpu) return i;
  }
  return find(device.uuid);
}

void Record::require_sound(size_t size, const std::string& path) const {
  const bool whole = extension_size != 0 ? size >= std::min(offsetof(Record, minimums) + extension_size, sizeof(Record))
                                         : size == offsetof(Record, extension_size);
  tag.require(kTag, path);
  const auto is_zero = [](const Setting<Fraction>& each) { return each.get().millionths == 0; };
  const bool sound =
      whole && device_count >= 1 && device_count <= kMaxDevices && name_bytes.back() == '\0' &&
      cap.get().millionths != 0 && std::none_of(device_caps.begin(), device_caps.begin() + device_count, is_zero) &&
      std::ranges::all_of(minimums, [](const auto& each) { return each.get() <= kMostMinimums.millionths; }) &&
      weight.get() >= 1 && weight.get() <= kMaxWeight && priority.get() <= Priority::kHigh && share <= kMaxWeight;
  const std::string_view text = sound ? name_bytes.data() : "";
  if (text.empty() || !std::all_of(text.begin(), text.end(), is_name_character)) {
    throw Error("{} is damaged", path);
  }
}

Record Record::read(const File& file, const std::string& path, off_t offset) {
  Record record{.extension_size = 0};
  record.require_sound(file.read(writable_bytes_of(record), offset), path);
  return record;
}

}  // namespace gpuslice
