// gpuslice ps
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/waiters.h"
#include "state/members.h"
#include "state/mps_server.h"

namespace gpuslice::cli {
namespace {

constexpr size_t kShortId = 12;

struct Entry {
  LiveSlice slice;
  std::vector<DeviceUse> uses;
  /// For each device, the slice's part of the time that all slices recently used on it.
  std::vector<double> shares;
  std::vector<Member> members;

  /// On all of the slice's devices.
  [[nodiscard]] Bytes memory_of(const Member& member) const {
    Bytes total;
    for (const DeviceUse& use : uses) {
      for (const ProcessUse& process : use.processes) total += process.pid == member.own_pid ? process.used : Bytes{};
    }
    return total;
  }

  [[nodiscard]] std::vector<pid_t> pids() const {
    std::vector<pid_t> all(members.size());
    std::ranges::transform(members, all.begin(), &Member::pid);
    return all;
  }
};

std::vector<Entry> gather(const CommandContext& context) {
  std::vector<Entry> entries;
  const std::vector<LiveSlice> slices = context.registry().list();
  const MemberFinder finder;
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind != SliceKind::kAdvert)
      entries.push_back({slice, read_use(slice), {}, finder.members(slice.dir)});
  }
  for (Entry& entry : entries) {
    for (size_t i = 0; i < entry.uses.size(); ++i) {
      double total = 0;
      for (const Entry& other : entries) {
        const auto index = other.slice.record.find(entry.slice.record.devices()[i].device);
        if (index && other.slice.enclosing.empty()) total += other.uses[*index].compute;
      }
      entry.shares.push_back(total > 0 ? std::min(1.0, entry.uses[i].compute / total) : 0);
    }
  }
  return entries;
}

double percent(double part) { return std::round(part * 1000) / 10; }
Json percent_or_null(Fraction cap) { return cap.whole() ? Json() : Json(cap.percent()); }
Json minimum_or_null(Fraction minimum) { return minimum.millionths == 0 ? Json() : Json(minimum.percent()); }
double seconds(Duration duration) { return std::round(ratio(duration, 1ms)) / 1000; }
Json seconds_or_null(Duration duration) { return duration == Duration{} ? Json() : Json(seconds(duration)); }

Json to_json(const Entry& entry) {
  constexpr std::array kKinds{"command", "pod", "advert", "container", "login", "slurm"};
  const LiveSlice& slice = entry.slice;
  Json devices = Json::array();
  for (size_t i = 0; i < entry.uses.size(); ++i) {
    const Device& device = slice.record.devices()[i].device;
    const DeviceUse& use = entry.uses[i];
    const auto limit = slice.limit(device.uuid);
    const auto measured = [&](double value) { return is_masked(device) ? Json() : Json(value); };
    devices.push_back({{"uuid", device.id()},
                       {"name", device.name()},
                       {"memory_used_bytes", use.memory.count},
                       {"memory_limit_bytes", limit ? Json(limit->count) : Json()},
                       {"memory_resident_bytes", use.resident().count},
                       {"memory_swapped_bytes", use.swap.swapped.count},
                       {"memory_fixed_bytes", (use.memory - use.swap.movable).count},
                       {"moving_seconds", seconds(use.moving)},
                       {"refused_allocations", use.refusals},
                       {"compute_cap_percent", percent_or_null(slice.cap(device.uuid))},
                       {"compute_min_percent", minimum_or_null(slice.minimum(device.uuid))},
                       {"compute_used_percent", measured(percent(use.compute))},
                       {"compute_estimated", use.estimated},
                       {"share_percent", measured(percent(entry.shares[i]))},
                       {"device_seconds", measured(seconds(use.device_time))},
                       {"held_seconds", seconds(use.held)}});
  }
  Json details = Json::array();
  for (const Member& member : entry.members) {
    details.push_back({{"pid", member.pid},
                       {"command", command_of(member.pid)},
                       {"memory_used_bytes", entry.memory_of(member).count}});
  }
  return {{"name", slice.record.name()},
          {"user", user_name(slice.owner())},
          {"uid", slice.owner()},
          {"kind", kKinds.at(static_cast<size_t>(slice.record.kind) % kKinds.size())},
          {"parent", slice.enclosing.empty() ? Json() : Json(slice.enclosing.front().name())},
          {"compute_cap_percent", percent_or_null(slice.cap())},
          {"compute_min_percent", minimum_or_null(slice.minimum())},
          {"weight", slice.outermost().weight.get()},
          {"priority", to_string(slice.outermost().priority.get())},
          {"swappable", slice.swappable()},
          {"suspended", slice.suspended()},
          {"concurrent", slice.outermost().concurrent != 0},
          {"sm_share_percent", slice.sm_share() != 0 ? Json(slice.sm_share()) : Json()},
          {"time_limit_seconds", seconds_or_null(slice.record.time_limit)},
          {"idle_timeout_seconds", seconds_or_null(slice.record.idle_timeout)},
          {"processes", entry.pids()},
          {"process_details", details},
          {"devices", devices}};
}

Json to_json(const WaiterView& waiter) {
  Json devices = Json::array();
  for (const admission::Candidate& candidate : waiter.request.candidates) {
    devices.push_back({{"uuid", candidate.device.id()},
                       {"name", candidate.device.name()},
                       {"memory_limit_bytes", candidate.limit.count != 0 ? Json(candidate.limit.count) : Json()}});
  }
  return {{"name", waiter.name},
          {"place", waiter.place},
          {"user", user_name(waiter.owner)},
          {"uid", waiter.owner},
          {"pid", waiter.pid ? Json(*waiter.pid) : Json()},
          {"parent", waiter.parent ? Json(*waiter.parent) : Json()},
          {"waiting_seconds", seconds(waiter.waited())},
          {"stopped", waiter.stopped},
          {"waits_for", name_of(waiter.lack)},
          {"reason", waiter.reason},
          {"compute_min_percent", minimum_or_null(waiter.request.minimum)},
          {"needs_all_devices", waiter.request.takes_all != 0},
          {"devices", devices}};
}

void print_waiters(const std::vector<WaiterView>& waiters) {
  std::vector<Row> rows{{"WAITING", "PLACE", "USER", "PID", "MEMORY", "FOR", "BECAUSE"}};
  for (const WaiterView& waiter : waiters) {
    const Bytes limit = waiter.request.candidates.front().limit;
    rows.push_back({waiter.name, std::to_string(waiter.place), user_name(waiter.owner),
                    waiter.pid ? std::to_string(*waiter.pid) : "-", limit.count != 0 ? to_string(limit) : "-",
                    to_string(waiter.waited()), (waiter.stopped ? "it is stopped; " : "") + waiter.reason});
  }
  print_text("\n");
  print_table(rows);
}

void print_processes(const Entry& entry) {
  std::vector<Row> rows{{"PID", "MEMORY", "COMMAND"}};
  for (const Member& member : entry.members)
    rows.push_back({std::to_string(member.pid), to_string(entry.memory_of(member)), command_of(member.pid)});
  print_text("\n");
  print_table(rows);
}

std::string list_processes(const std::vector<pid_t>& pids) {
  constexpr size_t kShown = 4;
  const std::string first = fmt::format("{}", fmt::join(std::span(pids).first(std::min(kShown, pids.size())), ","));
  return pids.size() > kShown ? fmt::format("{} and {} more", first, pids.size() - kShown) : first;
}

/// A concurrent slice has none.
std::string priority_of(const LiveSlice& slice) {
  if (slice.outermost().concurrent == 0) return std::string(to_string(slice.outermost().priority.get()));
  return slice.sm_share() != 0 ? fmt::format("concurrent:{}%", slice.sm_share()) : "concurrent";
}

Json to_json(const MpsServer& server) {
  return {{"user", user_name(server.user)},
          {"uid", server.user},
          {"uuid", server.device.id()},
          {"pid", server.pid},
          {"memory_used_bytes", server.memory.count}};
}

void print_servers(const std::vector<MpsServer>& servers) {
  std::vector<Row> rows{{"MPS SERVER", "USER", "DEVICE", "MEMORY"}};
  for (const MpsServer& server : servers) {
    rows.push_back({std::to_string(server.pid), user_name(server.user), server.device.id().substr(0, kShortId),
                    to_string(server.memory)});
  }
  print_text("\n");
  print_table(rows);
}

void add_rows(const Entry& entry, bool with_minimum, bool with_swap, std::vector<Row>& rows) {
  const LiveSlice& slice = entry.slice;
  for (size_t i = 0; i < entry.uses.size(); ++i) {
    const Device& device = slice.record.devices()[i].device;
    const DeviceUse& use = entry.uses[i];
    const auto limit = slice.limit(device.uuid);
    const auto measured = [&](const std::string& text) { return is_masked(device) ? "-" : text; };
    rows.push_back({slice.record.name(), user_name(slice.owner()), device.id().substr(0, kShortId),
                    to_string(use.memory), limit ? to_string(*limit) : "-",
                    measured(fmt::format("{}{:.0f}%", use.estimated ? "~" : "", use.compute * 100)),
                    slice.cap(device.uuid).whole() ? "-" : to_string(slice.cap(device.uuid)),
                    std::to_string(slice.outermost().weight.get()), priority_of(slice),
                    measured(fmt::format("{:.0f}%", entry.shares[i] * 100)), fmt::format("{:.1f}s", seconds(use.held)),
                    list_processes(entry.pids())});
    const Fraction minimum = slice.minimum(device.uuid);
    if (with_minimum) rows.back().insert(rows.back().end() - 1, minimum.millionths != 0 ? to_string(minimum) : "-");
    if (!with_swap) continue;
    const Row swap{to_string(use.resident()), to_string(use.swap.swapped) + (slice.suspended() ? " (suspended)" : ""),
                   fmt::format("{:.1f}s", seconds(use.moving))};
    const Row cells = slice.swappable() ? swap : Row(swap.size(), "-");
    rows.back().insert(rows.back().end() - 1, cells.begin(), cells.end());
  }
}

}  // namespace

void ps(const PsOptions& options) {
  const CommandContext context;
  std::vector<WaiterView> waiters = view_waiters(context.registry().path());
  std::vector<Entry> entries = gather(context);
  std::erase_if(waiters, [&](const WaiterView& waiter) {
    return std::ranges::any_of(entries, [&](const Entry& entry) { return entry.slice.record.id == waiter.request.id; });
  });
  if (options.name) {
    std::erase_if(entries, [&](const Entry& entry) { return entry.slice.record.name() != trim(*options.name); });
    std::erase_if(waiters, [&](const WaiterView& waiter) { return waiter.name != trim(*options.name); });
    if (entries.empty() && waiters.empty())
      throw flag_error("slice", *options.name, "none has that name; `gpuslice ps` lists them");
  }
  const std::vector<MpsServer> servers = list_mps_servers(context.registry().path());
  if (options.json) {
    Json all{{"slices", Json::array()}, {"waiters", Json::array()}, {"mps_servers", Json::array()}};
    for (const MpsServer& server : servers) all["mps_servers"].push_back(to_json(server));
    for (const Entry& entry : entries) all["slices"].push_back(to_json(entry));
    for (const WaiterView& waiter : waiters) all["waiters"].push_back(to_json(waiter));
    print_json(all);
    return;
  }
  std::vector<Row> rows{{"NAME", "USER", "DEVICE", "MEMORY", "LIMIT", "COMPUTE", "CAP", "WEIGHT", "PRIORITY", "SHARE",
                         "HELD", "PROCESSES"}};
  const bool with_swap =
      std::any_of(entries.begin(), entries.end(), [](const Entry& entry) { return entry.slice.swappable(); });
  const bool with_minimum = std::ranges::any_of(entries, [](const Entry& entry) {
    return std::ranges::any_of(entry.slice.record.minimums, [](const auto& each) { return each.get() != 0; });
  });
  if (with_minimum) rows.front().insert(rows.front().end() - 1, "MIN");
  if (with_swap) rows.front().insert(rows.front().end() - 1, {"RESIDENT", "SWAPPED", "MOVING"});
  for (const Entry& entry : entries) add_rows(entry, with_minimum, with_swap, rows);
  print_table(rows);
  if (options.name && !entries.empty()) print_processes(entries.front());
  if (!options.name && !servers.empty()) print_servers(servers);
  if (!waiters.empty()) print_waiters(waiters);
}

}  // namespace gpuslice::cli
