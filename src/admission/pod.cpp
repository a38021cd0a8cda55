// Admitting what Kubernetes has placed.
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "admission/admission.h"
#include "admission/records.h"
#include "admission/reservations.h"
#include "sched/masks.h"

namespace gpuslice::admission {
namespace {

/// Kubernetes counts the pods' minimums, but not those of the host's own slices.
void require_minimum(std::span<const Record> others, const PodRequest::Part& part) {
  const std::string asked = to_string(part.minimum);
  if (part.minimum > part.cap) throw Error("a minimum of {} is above the cap of {}", asked, to_string(part.cap));
  if (const auto shortage = minimum_shortage(others, part.device, part.minimum))
    throw Error("a minimum of {} does not fit: {}", asked, *shortage);
}

}  // namespace

void admit_pod(const Registry& registry, const PodRequest& request) {
  Record record = new_record(request.name, SliceKind::kPod);
  record.id = request.id;
  record.weight.set(request.weight);
  record.priority.set(request.priority);
  record.swappable = request.swap ? 1 : 0;
  for (const PodRequest::Part& part : request.parts) {
    record.minimums[record.device_count].set(part.minimum.millionths);
    record.device_caps[record.device_count].set(part.cap);
    record.device_array[record.device_count++] = {part.device, Setting(part.limit)};
  }
  const SliceDir dir(registry.path(), record.id);
  std::filesystem::remove_all(dir.path());
  // Listing a node's slices takes longer than all the rest.
  const auto depends_on_others = [](const PodRequest::Part& part) {
    return is_masked(part.device) || part.minimum.millionths != 0;
  };
  if (std::ranges::any_of(request.parts, depends_on_others)) {
    const std::vector<Record> others = registry.outermost_records(registry.list());
    for (const PodRequest::Part& part : request.parts) require_minimum(others, part);
    place_masks(record, others);
  }
  (void)create_slice(dir, record);
}

void rename(const SliceDir& dir, const std::string& name) {
  if (access(dir.record().c_str(), W_OK) == 0) set_name(*edit_record(dir).as<Record>(), name);
}

File advertise(const Registry& registry, const std::string& name, const Device& device, Bytes memory) {
  Record record = new_record(name, SliceKind::kAdvert);
  record.device_array[record.device_count++] = {device, Setting(std::min(memory, device.total))};
  return create_slice(SliceDir(registry.path(), record.id), record);
}

}  // namespace gpuslice::admission
