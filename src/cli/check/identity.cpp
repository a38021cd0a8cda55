#include <algorithm>
#include <bit>
#include <cstring>

#include "cli/check/findings.h"
#include "devices/opencl/census.h"

namespace gpuslice::cli {
namespace {

constexpr std::string_view kAdvice = "update the driver, or report this to its maker";

/// A query, made twice.
class Answer {
 public:
  Answer(cl_device_id device, cl_device_info parameter, size_t wanted) {
    std::array<std::vector<uint8_t>, 2> answers;
    for (std::vector<uint8_t>& answer : answers) {
      size_t size = 0;
      answer.resize(4 * wanted);  // room for a driver that writes too much
      const cl_int error =
          devices::opencl_queries().clGetDeviceInfo(device, parameter, answer.size(), answer.data(), &size);
      if (error != CL_SUCCESS) fault = fmt::format("the query fails with error {}", error);
      if (error == CL_SUCCESS && size != wanted) fault = fmt::format("has {} bytes, not {}", size, wanted);
      answer.resize(wanted);
    }
    bytes = answers[0];
    if (answers[0] != answers[1]) change = fmt::format("was {}, then {:02x}", hex(), fmt::join(answers[1], ""));
  }

  [[nodiscard]] std::string hex() const { return fmt::format("{:02x}", fmt::join(bytes, "")); }
  [[nodiscard]] uint32_t number() const {
    uint32_t value = 0;
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  std::vector<uint8_t> bytes;
  /// Each is empty if all is well.
  std::string fault;
  std::string change;
};

Finding judge(std::string_view check, const std::string& value, std::initializer_list<std::string> faults) {
  for (const std::string& fault : faults) {
    if (!fault.empty()) return {check, Verdict::kFail, fmt::format("{}; {}", fault, kAdvice)};
  }
  return {check, Verdict::kPass, value};
}

Finding check_distinct(const std::vector<Views>& all, size_t device, Api api) {
  constexpr std::string_view kCheck = "uuid_distinct";
  const measure::Sighting& seen = all[device].at(api);
  const std::string instead = fmt::format("gpuslice calls it {}", seen.device.id());
  if (!seen.stated) return {kCheck, Verdict::kSkipped, fmt::format("its driver gives no UUID; {}", instead)};
  if (seen.stated->zero()) return judge(kCheck, "", {fmt::format("its UUID is all zeros ({})", instead)});
  for (size_t other = 0; other < all.size(); ++other) {
    if (other != device && all[other].contains(api) && all[other].at(api).stated == seen.stated)
      return judge(kCheck, "",
                   {fmt::format("device {} also has the UUID {} ({})", other, to_string(*seen.stated), instead)});
  }
  return {kCheck, Verdict::kPass, to_string(*seen.stated)};
}

// Two APIs show the same device if gpuslice took them to, or if it has the same PCI address in both.
Finding check_agreement(const std::vector<Views>& all, size_t device, Api api) {
  constexpr std::string_view kCheck = "uuid_agrees";
  const measure::Sighting& seen = all[device].at(api);
  Finding finding{kCheck, Verdict::kSkipped, "no two APIs give it a UUID"};
  for (size_t other = 0; other < all.size(); ++other) {
    for (const auto& [other_api, theirs] : all[other]) {
      const bool same = other == device || (seen.pci && theirs.pci == seen.pci && !all[device].contains(other_api));
      if (other_api == api || !same || !seen.stated || !theirs.stated) continue;
      if (theirs.stated != seen.stated) {
        return judge(kCheck, "",
                     {fmt::format("is {}, but {} through {}{}", to_string(*seen.stated), to_string(*theirs.stated),
                                  to_string(other_api),
                                  other == device ? "" : fmt::format(", so it is also listed as device {}", other))});
      }
      finding = {kCheck, Verdict::kPass, fmt::format("the same through {}", to_string(other_api))};
    }
  }
  return finding;
}

}  // namespace

Findings check_opencl_identity(const Device& device) {
  const std::vector<devices::OpenClDevice> all = devices::opencl_census(devices::opencl_queries());
  // A UUID that changes from one query to the next leaves only the name to go by.
  auto found = std::ranges::find_if(all, [&](const auto& each) {
    return measure::Sighting{each.device, each.alias}.is(device);
  });
  if (found == all.end())
    found = std::ranges::find_if(all, [&](const auto& each) { return each.device.name() == device.name(); });
  if (found == all.end()) return {};
  if (!devices::has_extension(devices::opencl_queries(), found->handle, "cl_khr_device_uuid"))
    return {{"device_uuid", Verdict::kSkipped, "its driver lacks cl_khr_device_uuid"}};

  const Answer own(found->handle, CL_DEVICE_UUID_KHR, CL_UUID_SIZE_KHR);
  const Answer driver(found->handle, CL_DRIVER_UUID_KHR, CL_UUID_SIZE_KHR);
  const Answer validity(found->handle, CL_DEVICE_LUID_VALID_KHR, sizeof(cl_bool));
  const Answer luid(found->handle, CL_DEVICE_LUID_KHR, CL_LUID_SIZE_KHR);
  const Answer mask(found->handle, CL_DEVICE_NODE_MASK_KHR, sizeof(cl_uint));
  const bool valid = validity.fault.empty() && validity.number() != CL_FALSE;
  const std::string mask_text = fmt::format("{:#x}", mask.number());
  const bool one_bit = std::has_single_bit(mask.number());
  return {judge("device_uuid", to_string(Uuid::from_bytes(own.bytes.data())), {own.fault, own.change}),
          judge("driver_uuid", to_string(Uuid::from_bytes(driver.bytes.data())), {driver.fault, driver.change}),
          judge("luid_valid", valid ? "true" : "false", {validity.fault}),
          judge("luid", luid.hex(), {luid.fault, valid ? luid.change : ""}),
          judge("node_mask", mask_text,
                {mask.fault, valid && !one_bit ? mask_text + " does not have exactly one bit" : ""})};
}

Findings compare_identities(const std::vector<Views>& all, size_t device, Api api) {
  return {check_distinct(all, device, api), check_agreement(all, device, api)};
}

}  // namespace gpuslice::cli
