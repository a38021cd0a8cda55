#include "admission/request.h"

#include <unistd.h>

#include <algorithm>

#include "admission/posting.h"

namespace gpuslice::admission {
namespace {

std::vector<size_t> selected(std::span<const Device> devices, const std::vector<std::string>& selectors) {
  std::vector<size_t> indices;
  for (const std::string& selector : selectors) {
    const size_t index =
        *parse_flag("--device", selector, [&](std::string_view text) { return select_device(devices, text); });
    if (std::ranges::count(indices, index) != 0)
      throw flag_error("--device", selector, fmt::format("names device {} a second time", index));
    if (indices.size() == kMaxDevices)
      throw flag_error("--device", selector, fmt::format("a slice can have at most {} devices", kMaxDevices));
    indices.push_back(index);
  }
  return indices;
}

/// The GPUs that a user or a batch system has given the job, by the vendors' variables; nothing if none is set.
/// Discovery has already followed ROCR_VISIBLE_DEVICES.
std::optional<std::vector<size_t>> given_outside(std::span<const Device> devices) {
  const auto has_value = [](const char* name) { return getenv(name) != nullptr && *getenv(name) != '\0'; };
  const bool has_nvidia = !visible_to(kCuda, devices, nullptr).empty();
  const auto chosen = [&](Api api, const char* name, std::optional<std::vector<size_t>> among) {
    if (getenv(name) == nullptr || visible_to(api, devices, nullptr).empty()) return among;
    std::vector<size_t> indices = visible_to(api, devices, getenv(name));
    if (among) std::erase_if(indices, [&](size_t index) { return std::ranges::count(*among, index) == 0; });
    if (indices.empty()) throw flag_error(name, getenv(name), "leaves no GPU; unset it, or give --device");
    return std::optional(indices);
  };

  // As in HIP, its own variable comes before CUDA's, unless it is empty.
  std::optional<std::vector<size_t>> amd;
  if (has_value("HIP_VISIBLE_DEVICES")) amd = chosen(kHsa, "HIP_VISIBLE_DEVICES", {});
  if (!amd && !has_nvidia) amd = chosen(kHsa, "CUDA_VISIBLE_DEVICES", {});
  if (has_value("GPU_DEVICE_ORDINAL")) amd = chosen(kHsa, "GPU_DEVICE_ORDINAL", amd);
  if (amd && !has_value("CUDA_VISIBLE_DEVICES")) return amd;
  std::optional<std::vector<size_t>> all = chosen(kCuda, "CUDA_VISIBLE_DEVICES", {});
  if (all && amd) all->insert(all->end(), amd->begin(), amd->end());
  return all ? all : amd;
}

std::vector<size_t> suitable(std::span<const Device> devices, const Settings& settings, bool needs_cuda) {
  if (devices.empty()) {
    throw Error(
        "found no CUDA, OpenCL, HSA or Vulkan device; install a GPU's driver, or PoCL (Debian: pocl-opencl-icd) to "
        "use the CPU");
  }
  std::vector<size_t> indices = given_outside(devices).value_or(usual_devices(devices));
  const auto prefer = [&](const auto& good) {
    const auto bad = [&](size_t index) { return !good(devices[index]); };
    if (!std::ranges::all_of(indices, bad)) std::erase_if(indices, bad);
  };
  prefer([&](const Device& device) { return !needs_cuda || (device.apis & kCuda) != 0; });
  prefer([&](const Device& device) { return !settings.refusal_by(device); });
  const auto size = [&](size_t index) { return devices[index].total; };
  const Bytes largest = size(*std::ranges::max_element(indices, {}, size));
  // If none is large enough, the refusal names the largest.
  prefer([&](const Device& device) {
    return device.total == largest || !settings.memory || resolve(*settings.memory, device.total) <= device.total;
  });
  indices.resize(std::min(indices.size(), Request::kMostCandidates));
  return indices;
}

/// Even with no other slice of its user's.
void require_within_quota(const Request& request, const Settings& settings, const Policy& policy) {
  Bytes least = request.takes_all != 0 ? Bytes{} : Bytes{UINT64_MAX};
  for (const Candidate& candidate : request.candidates)
    least = request.takes_all != 0 ? least + candidate.limit : std::min(least, candidate.limit);
  if (least <= request.most_memory) return;
  const std::string cause = fmt::format("is {} in all, and your slices may have {}: {}", to_string(least),
                                        to_string(request.most_memory), policy.cite(Rule::kMaxMemory));
  if (!settings.flags.memory) throw Error("{}: {}", settings.flags.limits_source, cause);
  throw flag_error("--memory", *settings.flags.memory, cause);
}

}  // namespace

void Terms::bind(const Policy& policy, Priority priority) {
  if (!policy.file().empty()) rank = priority;
  most_minimums = policy.max_minimum().value_or(Fraction{});
  most_memory = policy.max_memory().value_or(Bytes{UINT64_MAX});
}

Request make_request(std::span<const Device> devices, const SliceFlags& flags, const Settings& settings,
                     const Policy& policy, const std::optional<LiveSlice>& enclosing) {
  Request request{{.id = random_id(),
                   .parent = enclosing ? enclosing->record.id : 0,
                   .arrived = Clock::now(),
                   .minimum = enclosing ? Fraction{0} : settings.minimum.value_or(Fraction{0}),
                   .takes_all = static_cast<uint8_t>(!flags.devices.empty()),
                   .swappable = static_cast<uint8_t>(flags.swap && !enclosing),
                   .waits = static_cast<uint8_t>(flags.wait || flags.wait_timeout),
                   .user = geteuid()}};
  request.bind(policy, settings.priority.value_or(Priority::kNormal));
  for (const size_t index : flags.devices.empty() ? suitable(devices, settings, flags.swap || flags.concurrent)
                                                  : selected(devices, flags.devices)) {
    const Device& device = devices[index];
    Bytes limit = settings.limit_on(device, index, enclosing.has_value());
    if (limit.count == 0 && !settings.lifts_limit())
      limit = policy.default_limit(device, std::max<size_t>(flags.devices.size(), 1));
    request.candidates.push_back({device, limit, index});
    if (const auto refusal = settings.refusal_by(device)) throw Error(*refusal);
    if (flags.concurrent && (device.apis & kCuda) == 0)
      throw Error("--concurrent: device {} ({}) is not NVIDIA's, so it has no MPS", index, printable(device.name()));
    if (flags.swap && !can_swap(device)) {
      throw Error("--swap: device {} ({}) cannot swap, because that needs CUDA's virtual memory management", index,
                  printable(device.name()));
    }
  }
  require_within_quota(request, settings, policy);
  const Bytes backing{request.candidates.front().limit.count *
                      (request.takes_all != 0 ? request.candidates.size() : 1)};
  const Bytes host{static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))};
  if (request.swappable != 0 && request.waits != 0 && backing > host) {
    throw Error("--swap: swapping needs {} of host memory, and the host has {} in all; ask for less",
                to_string(backing), to_string(host));
  }
  return request;
}

}  // namespace gpuslice::admission
