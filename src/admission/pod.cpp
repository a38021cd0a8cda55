// Admitting what Kubernetes has placed.
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "admission/admission.h"
#include "admission/records.h"
#include "sched/masks.h"

namespace gpuslice::admission {

void admit_pod(const Registry& registry, const PodRequest& request) {
  Record record = new_record(request.name, SliceKind::kPod);
  record.id = request.id;
  record.weight.set(request.weight);
  record.priority.set(request.priority);
  record.swappable = request.swap ? 1 : 0;
  for (const PodRequest::Part& part : request.parts) {
    record.device_caps[record.device_count].set(part.cap);
    record.device_array[record.device_count++] = {part.device, Setting(part.limit)};
  }
  const SliceDir dir(registry.path(), record.id);
  std::filesystem::remove_all(dir.path());
  // Listing a node's slices takes longer than all the rest.
  const auto masked = [](const PodRequest::Part& part) { return is_masked(part.device); };
  if (std::ranges::any_of(request.parts, masked)) place_masks(record, registry.outermost_records(registry.list()));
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
