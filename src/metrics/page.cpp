#include "metrics/page.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace gpuslice::metrics {
namespace {

/// One label that is not UTF-8 would fail the whole scrape.
std::string quoted(const std::string& text) {
  using Json = nlohmann::json;
  std::string label = "\"";
  for (const char c : Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>()) {
    if (c == '"' || c == '\\' || c == '\n') label += '\\';
    label += c == '\n' ? 'n' : c;
  }
  return label + '"';
}

void add_slice(Page& page, const Labels& labels, const LiveSlice& slice, const Uuid& device, const DeviceUse& use) {
  if (const auto limit = slice.limit(device)) page.add("slice_memory_limit_bytes", "The limit", labels, *limit);
  page.add("slice_memory_used_bytes", "Memory in use, wherever it is", labels, use.memory);
  page.add("slice_memory_swapped_bytes", "The part of it on the host", labels, use.swap.swapped);
  page.add("slice_compute_cap_ratio", "The cap; 1 for none", labels, slice.cap(device).value());
  page.add("slice_compute_min_ratio", "The minimum; 0 for none", labels, slice.minimum(device).value());
  page.add("slice_weight", "The weight", labels, slice.outermost().weight.get());
  if (slice.outermost().concurrent != 0) {
    page.add("slice_sm_share_ratio", "Of a concurrent slice, the part of the multiprocessors that it may use", labels,
             slice.sm_share() != 0 ? slice.sm_share() / 100.0 : 1);
  }
  page.add("slice_processes", "Processes that have loaded gpuslice; 0 in an image that cannot", labels,
           static_cast<double>(slice.dir.members().size()));
  if (!is_masked(slice.record.devices()[*slice.record.find(device)].device)) {
    page.add("slice_compute_used_ratio", "Its share of the device's time over the last 2 s", labels, use.compute);
    page.add("slice_device_seconds_total", "Device time used", labels, ratio(use.device_time, 1s));
  }
  page.add("slice_held_seconds_total", "Time held back by its cap or by other slices", labels, ratio(use.held, 1s));
  page.add("slice_moving_seconds_total", "Time spent swapping", labels, ratio(use.moving, 1s));
  page.add("slice_refused_allocations_total", "Allocations that the limit refused", labels,
           static_cast<double>(use.refusals));
}

}  // namespace

void Page::add(const std::string& name, std::string_view help, const Labels& labels, double value) {
  std::string list;
  for (const auto& [key, text] : labels) list += fmt::format("{}{}={}", list.empty() ? "" : ",", key, quoted(text));
  Family& family = families_["gpuslice_" + name];
  family.help = help;
  family.series[list.empty() ? "" : "{" + list + "}"] = value;
}

std::string Page::text() const {
  std::string text;
  for (const auto& [name, family] : families_) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.help,
                        name.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [labels, value] : family.series) text += fmt::format("{}{} {}\n", name, labels, value);
  }
  return text;
}

void add_use(Page& page, std::span<const Subject> devices, std::span<const LiveSlice> slices,
             const std::function<void(const LiveSlice&, Labels&)>& describe) {
  std::vector<DeviceUse> totals(devices.size());
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind == SliceKind::kAdvert || !slice.enclosing.empty()) continue;
    const std::vector<DeviceUse> uses = read_use(slice);
    for (size_t i = 0; i < devices.size(); ++i) {
      const auto index = slice.record.find(devices[i].device);
      if (!index) continue;
      Labels labels = devices[i].labels();
      labels["slice"] = slice.record.name();
      describe(slice, labels);
      add_slice(page, labels, slice, slice.record.devices()[*index].device.uuid, uses[*index]);
      totals[i].memory += uses[*index].memory;
      totals[i].swap.swapped += uses[*index].swap.swapped;
      totals[i].compute += uses[*index].compute;
    }
  }
  for (size_t i = 0; i < devices.size(); ++i) {
    const Labels labels = devices[i].labels();
    page.add("device_memory_bytes", "Its size", labels, devices[i].device.total);
    page.add("device_memory_used_bytes", "What slices have on it", labels, totals[i].resident());
    page.add("device_memory_swapped_bytes", "What its slices have on the host", labels, totals[i].swap.swapped);
    if (is_masked(devices[i].device)) continue;
    page.add("device_compute_used_ratio", "The part of its time that slices used over the last 2 s", labels,
             std::min(1.0, totals[i].compute));
  }
}

}  // namespace gpuslice::metrics
