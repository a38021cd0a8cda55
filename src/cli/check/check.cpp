// gpuslice check
#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/check/findings.h"
#include "cli/commands.h"
#include "cli/report.h"

namespace gpuslice::cli {
namespace {

constexpr std::array kVerdicts{"pass", "fail", "skipped"};

std::vector<Views> look(const std::vector<Device>& devices) {
  std::vector<Views> all(devices.size());
  devices::unset_device_choices();
  // The CUDA toolkit's OpenCL loader cuts this list short where it lies, and the probes inherit it.
  constexpr const char* kDriverList = "OCL_ICD_FILENAMES";
  const char* named = getenv(kDriverList);
  const auto drivers = named != nullptr ? std::optional<std::string>(named) : std::nullopt;
  for (const Api api : kApis) {
    if (std::ranges::none_of(devices, [&](const Device& device) { return (device.apis & api) != 0; })) continue;
    const auto route = measure::open_route(api);
    for (const measure::Sighting& seen : route->devices()) {
      for (size_t i = 0; i < devices.size(); ++i) {
        if (seen.is(devices[i])) all[i].emplace(api, seen);
      }
    }
  }
  if (drivers) setenv(kDriverList, drivers->c_str(), 1);
  return all;
}

Findings examine(const CommandContext& context, const Device& device, const std::vector<Views>& views, size_t index,
                 Api api) {
  Findings findings = api == kOpenCl ? check_opencl_identity(device) : Findings{};
  const auto add = [&](const Findings& more) { findings.insert(findings.end(), more.begin(), more.end()); };
  if (views[index].contains(api)) {
    add(compare_identities(views, index, api));
    add(check_enforcement(context, device, api, views[index].at(api)));
  } else {
    add({{"uuid_stable", Verdict::kFail,
          fmt::format("was {} a moment ago, and no device is now; slices cannot find it until the driver is mended",
                      device.id())}});
  }
  for (Finding& finding : findings) std::tie(finding.device, finding.api) = std::pair(index, api);
  return findings;
}

void print_lines(const Findings& findings) {
  for (const Finding& each : findings) {
    print_text(fmt::format("{:7}  {:16}  {:13}  {}\n", kVerdicts.at(static_cast<size_t>(each.verdict)),
                           each.device ? fmt::format("device {} {}", *each.device, to_string(*each.api)) : "machine",
                           each.check, printable(each.detail)));
  }
}

void print_as_json(const Findings& findings, const std::vector<Device>& devices, bool passed) {
  Json list = Json::array();
  for (const Finding& each : findings) {
    list.push_back({{"check", each.check},
                    {"device", each.device ? Json(*each.device) : Json()},
                    {"uuid", each.device ? Json(devices[*each.device].id()) : Json()},
                    {"api", each.api ? Json(to_string(*each.api)) : Json()},
                    {"result", kVerdicts.at(static_cast<size_t>(each.verdict))},
                    {"detail", each.detail}});
  }
  print_json({{"passed", passed}, {"checks", list}});
}

}  // namespace

int check(const SurveyOptions& options) {
  const std::optional<Api> only = parse_flag("--api", options.api, parse_api);
  const CommandContext context;
  const devices::Inventory inventory = context.inventory(true);
  const std::vector<Device>& devices = inventory.devices;
  const auto wanted = [&](const Device& device) { return only ? device.apis & *only : device.apis; };

  Findings all;
  const auto note = [&](const Findings& findings) {
    if (!options.json) print_lines(findings);
    all.insert(all.end(), findings.begin(), findings.end());
  };
  for (const std::string& problem : inventory.problems)
    note({{"drivers", Verdict::kFail, problem + "; mend or remove that driver"}});
  if (std::ranges::none_of(devices, wanted))
    note({{"drivers", Verdict::kFail, "found no device to check; install a GPU's driver, or PoCL to use the CPU"}});
  const std::vector<Views> views = look(devices);
  for (size_t index = 0; index < devices.size(); ++index) {
    for (const Api api : kApis) {
      if ((wanted(devices[index]) & api) != 0) note(examine(context, devices[index], views, index, api));
    }
  }

  const auto count = [&](Verdict verdict) { return std::ranges::count(all, verdict, &Finding::verdict); };
  if (options.json) {
    print_as_json(all, devices, count(Verdict::kFail) == 0);
  } else {
    print_text(fmt::format("{} passed, {} failed, {} skipped\n", count(Verdict::kPass), count(Verdict::kFail),
                           count(Verdict::kSkipped)));
  }
  return count(Verdict::kFail) == 0 ? 0 : kFoundFault;
}

}  // namespace gpuslice::cli
