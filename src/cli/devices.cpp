// gpuslice devices
#include <nlohmann/json.hpp>

#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "state/reservations.h"

namespace gpuslice::cli {
namespace {

std::string apis_of(const Device& device) { return fmt::format("{}", fmt::join(api_names(device.apis), ",")); }

void list_physical(const CommandContext& context, const devices::Inventory& inventory, bool as_json) {
  // Inside a slice, only that slice's use shows, and nothing is reserved.
  const std::vector<LiveSlice> slices = context.slice() ? std::vector{*context.slice()} : context.registry().list();
  std::vector<Bytes> by_slices(inventory.devices.size());
  for (const LiveSlice& slice : slices) {
    if (!context.slice() && !slice.enclosing.empty()) continue;
    const std::vector<DeviceUse> uses = read_use(slice);
    for (size_t i = 0; i < by_slices.size(); ++i) {
      if (const auto index = slice.record.find(inventory.devices[i])) by_slices[i] += uses[*index].resident();
    }
  }

  Json list = Json::array();
  std::vector<Row> rows{{"INDEX", "UUID", "NAME", "APIS", "TOTAL", "RESERVED", "USED"}};
  for (size_t i = 0; i < inventory.devices.size(); ++i) {
    const Device& device = inventory.devices[i];
    const Bytes taken = context.slice() ? Bytes{} : Reservations(slices, device).total();
    const Bytes used = std::max(by_slices[i], inventory.in_use[i]);
    rows.push_back({std::to_string(i), device.id(), device.name(), apis_of(device), to_string(device.total),
                    to_string(taken), to_string(used)});
    list.push_back({{"index", i},
                    {"uuid", device.id()},
                    {"name", device.name()},
                    {"type", device.cpu != 0 ? "cpu" : "gpu"},
                    {"apis", api_names(device.apis)},
                    {"memory_total_bytes", device.total.count},
                    {"memory_reserved_bytes", taken.count},
                    {"memory_used_bytes", used.count}});
  }
  as_json ? print_json({{"devices", list}}) : print_table(rows);
}

void list_virtual(const std::vector<Device>& devices, const DevicesOptions& options, uint32_t parts, Fraction scaling) {
  Json list = Json::array();
  std::vector<Row> rows{{"ID", "DEVICE", "NAME", "APIS", "MEMORY"}};
  for (size_t i = 0; i < devices.size(); ++i) {
    const Device& device = devices[i];
    const Bytes memory = split_memory(device.total, scaling, parts);
    if (memory.count == 0) {
      throw flag_error("--split", *options.split, fmt::format("leaves each part of device {} less than 1 MiB", i));
    }
    for (uint32_t part = 0; part < parts; ++part) {
      const std::string id = fmt::format("{}-{}", device.id(), part);
      rows.push_back(
          {id, std::to_string(i), device.name(), apis_of(device), fmt::format("{} MiB", memory.count / kMiB)});
      list.push_back({{"id", id},
                      {"index", i},
                      {"uuid", device.id()},
                      {"name", device.name()},
                      {"apis", api_names(device.apis)},
                      {"memory_total_bytes", memory.count}});
    }
  }
  options.json ? print_json({{"devices", list}}) : print_table(rows);
}

}  // namespace

void list_devices(const DevicesOptions& options) {
  const auto parts =
      parse_flag("--split", options.split, [](std::string_view text) { return parse_count(text, kMaxSplit); });
  const auto scaling = parse_flag("--memory-scaling", options.memory_scaling, parse_scaling);
  if (scaling && !parts)
    throw flag_error("--memory-scaling", *options.memory_scaling, "sizes virtual devices; add --split");

  const CommandContext context;
  const devices::Inventory inventory = context.inventory(true);
  if (inventory.devices.empty()) say("found no CUDA, OpenCL, HSA or Vulkan device");
  if (parts) {
    list_virtual(inventory.devices, options, *parts, scaling.value_or(Fraction{}));
  } else {
    list_physical(context, inventory, options.json);
  }
}

}  // namespace gpuslice::cli
