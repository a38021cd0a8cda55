// Admitting what Kubernetes has placed.
#include <unistd.h>

#include <algorithm>

#include "admission/admission.h"
#include "admission/claim.h"
#include "admission/records.h"
#include "admission/room.h"

namespace gpuslice::admission {
namespace {

/// Kubernetes counts the pods' minimums, but not those of the host's own slices.
std::optional<Error> minimum_shortage(std::span<const LiveSlice> slices, const PodRequest& pod) {
  UnreservedUse use({});
  Room room(slices, 0, use);
  for (const PodRequest::Part& part : pod.parts) {
    const std::string asked = to_string(part.minimum);
    if (part.minimum > part.cap) return Error("a minimum of {} is above the cap of {}", asked, to_string(part.cap));
    const Request request{{.minimum = part.minimum, .takes_all = 1}, {{part.device}}};
    if (const Outcome outcome = room.place(request); outcome.chosen.empty())
      return Error("a minimum of {} does not fit: {}", asked, room.describe(request, outcome));
  }
  return std::nullopt;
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
  remove_slice(dir);
  // Listing a node's slices takes longer than all the rest.
  const auto depends_on_others = [](const PodRequest::Part& part) {
    return is_masked(part.device) || part.minimum.millionths != 0;
  };
  if (std::ranges::none_of(request.parts, depends_on_others)) return (void)create_slice(dir, record);

  std::optional<Error> refusal;
  const auto decide = [&](std::span<const LiveSlice> slices, const Record*) -> std::optional<Record> {
    if ((refusal = minimum_shortage(slices, request))) return std::nullopt;
    place_masks(record, slices);
    return record;
  };
  if (!settle(Survey(registry.path()),
              {decide, [&](const Record& claimed) { (void)create_slice(dir, claimed); }, [&] { remove_slice(dir); }}))
    throw Error(*refusal);
}

void restore(const SliceDir& dir, const Record& record) {
  // In place where it can be, since running processes have it mapped.
  File file = File::try_open(dir.record().c_str(), O_RDWR);
  if (!file) file = File::try_create(dir.record(), 0644);
  const size_t size = record.extension_size != 0 ? sizeof record : offsetof(Record, extension_size);
  if (!file.write(bytes_of(record).first(size)) || ftruncate(file.fd(), static_cast<off_t>(size)) != 0)
    throw system_error("mend", dir.record());
}

void rename(const SliceDir& dir, const std::string& name) {
  if (access(dir.record().c_str(), W_OK) == 0) set_name(*edit_record(dir).as<Record>(), name);
}

File advertise(const Registry& registry, const std::string& name, const Device& device, Bytes memory) {
  Survey(registry.path()).sweep();
  Record record = new_record(name, SliceKind::kAdvert);
  record.device_array[record.device_count++] = {device, Setting(std::min(memory, device.total))};
  return create_slice(SliceDir(registry.path(), record.id), record);
}

}  // namespace gpuslice::admission
