#include "admission/placement.h"

#include <algorithm>
#include <numeric>

namespace gpuslice::admission {

Placement::Placement(std::vector<Device> devices, const std::vector<std::string>& selectors, const Settings& settings,
                     bool inside_slice, bool swappable)
    : devices_(std::move(devices)),
      inside_slice_(inside_slice),
      swappable_(swappable),
      minimum_(inside_slice ? Fraction{0} : settings.minimum.value_or(Fraction{0})),
      takes_all_(!selectors.empty()) {
  for (const std::string& selector : selectors) {
    const size_t index =
        *parse_flag("--device", selector, [&](std::string_view text) { return select_device(devices_, text); });
    const auto same = [&](const Candidate& candidate) { return candidate.index == index; };
    if (std::any_of(candidates_.begin(), candidates_.end(), same)) {
      throw flag_error("--device", selector, fmt::format("names device {} a second time", index));
    }
    if (candidates_.size() == kMaxDevices) {
      throw flag_error("--device", selector, fmt::format("a slice can have at most {} devices", kMaxDevices));
    }
    candidates_.push_back({index, settings.limit_on(devices_[index], index, inside_slice_)});
  }
  if (selectors.empty()) add_default_candidates(settings);
  for (const Candidate& candidate : candidates_) {
    const Device& device = devices_[candidate.index];
    if (const auto refusal = settings.refusal_by(device)) throw Error(*refusal);
    if (swappable_ && !can_swap(device)) {
      throw Error("--swap: device {} ({}) cannot swap, because that needs CUDA's virtual memory management",
                  candidate.index, printable(device.name()));
    }
  }
}

void Placement::add_default_candidates(const Settings& settings) {
  if (devices_.empty()) {
    throw Error(
        "found no CUDA, OpenCL or HSA device; install a GPU's driver, or PoCL (Debian: pocl-opencl-icd) to "
        "use the CPU");
  }
  std::vector<size_t> indices(devices_.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (std::any_of(devices_.begin(), devices_.end(), [](const Device& device) { return device.cpu == 0; })) {
    std::erase_if(indices, [&](size_t index) { return devices_[index].cpu != 0; });
  }
  if (swappable_ && std::any_of(devices_.begin(), devices_.end(), can_swap)) {
    std::erase_if(indices, [&](size_t index) { return !can_swap(devices_[index]); });
  }
  const auto refuses = [&](size_t index) { return settings.refusal_by(devices_[index]).has_value(); };
  if (!std::all_of(indices.begin(), indices.end(), refuses)) std::erase_if(indices, refuses);
  // A batch system may have given this job only some of the GPUs.
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && !cuda_visible(devices_, nullptr).empty()) {
    indices = cuda_visible(devices_, visible);
    if (indices.empty()) throw flag_error("CUDA_VISIBLE_DEVICES", visible, "leaves no GPU; unset it, or give --device");
  }

  const auto smaller = [&](size_t a, size_t b) { return devices_[a].total < devices_[b].total; };
  const size_t largest = *std::max_element(indices.begin(), indices.end(), smaller);
  for (const size_t index : indices) {
    const bool too_small = settings.memory && resolve(*settings.memory, devices_[index].total) > devices_[index].total;
    if (!too_small || index == largest)
      candidates_.push_back({index, settings.limit_on(devices_[index], index, inside_slice_)});
  }
}

Placement::Outcome Placement::choose(const std::vector<LiveSlice>& slices, std::span<const Record> outermost,
                                     const std::vector<Uuid>& promised) const {
  const auto taken = [&](const Candidate& candidate) {
    return inside_slice_ ? Reservations() : Reservations(slices, devices_[candidate.index].uuid);
  };
  const auto room = [&](const Candidate& candidate) {
    return taken(candidate).most(devices_[candidate.index].total, swappable_);
  };
  std::vector<Candidate> order = candidates_;
  if (!takes_all_) {
    std::stable_sort(order.begin(), order.end(),
                     [&](const Candidate& a, const Candidate& b) { return room(a) > room(b); });
  }

  Outcome outcome;
  for (const Candidate& candidate : order) {
    const Device& device = devices_[candidate.index];
    const bool spoken_for = std::count(promised.begin(), promised.end(), device.uuid) != 0;
    if (const auto shortage = minimum_shortage(outermost, device, minimum_)) {
      if (outcome.shortage.empty()) std::tie(outcome.shortage, outcome.of_time) = std::pair(*shortage, true);
    } else if (candidate.limit <= room(candidate) && !spoken_for) {
      outcome.devices.push_back({device, Setting(candidate.limit)});
      if (!takes_all_) break;
    } else if (outcome.shortage.empty()) {
      outcome.shortage = describe_room(device, candidate.index, taken(candidate), swappable_) +
                         (spoken_for ? ", and an earlier slice is waiting for it" : "");
    }
  }
  if (takes_all_ && !outcome.shortage.empty()) outcome.devices.clear();
  if (swappable_ && !inside_slice_) {
    Bytes backing;
    for (const SliceDevice& entry : outcome.devices) backing += entry.limit.get();
    if (const auto shortage = host_shortage(slices, backing)) return {{}, *shortage};
  }
  return outcome;
}

std::vector<Uuid> Placement::wanted() const {
  std::vector<Uuid> uuids;
  uuids.reserve(candidates_.size());
  for (const Candidate& candidate : candidates_) uuids.push_back(devices_[candidate.index].uuid);
  return uuids;
}

}  // namespace gpuslice::admission
