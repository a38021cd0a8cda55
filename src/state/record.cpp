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

Record Record::read(const File& file, const std::string& path, off_t offset) {
  Record record{.extension_size = 0};
  const size_t size = file.read(writable_bytes_of(record), offset);
  const bool whole = record.extension_size != 0
                         ? size >= std::min(offsetof(Record, minimums) + record.extension_size, sizeof record)
                         : size == offsetof(Record, extension_size);
  record.tag.require(kTag, path);
  const auto is_zero = [](const Setting<Fraction>& each) { return each.get().millionths == 0; };
  const bool sound =
      whole && record.device_count >= 1 && record.device_count <= kMaxDevices && record.name_bytes.back() == '\0' &&
      record.cap.get().millionths != 0 &&
      std::none_of(record.device_caps.begin(), record.device_caps.begin() + record.device_count, is_zero) &&
      std::ranges::all_of(record.minimums, [](const auto& each) { return each.get() <= kMostMinimums.millionths; }) &&
      record.weight.get() >= 1 && record.weight.get() <= kMaxWeight && record.priority.get() <= Priority::kHigh;
  const std::string name = sound ? record.name() : "";
  if (name.empty() || !std::all_of(name.begin(), name.end(), is_name_character)) {
    throw Error("{} is damaged", path);
  }
  return record;
}

}  // namespace gpuslice
