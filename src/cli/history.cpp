// gpuslice history
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/watcher.h"
#include "history/store.h"

namespace gpuslice::cli {
namespace {

using history::Date;
using history::Job;

/// A length of time back from now, or a local date with or without a time.
Date parse_since(std::string_view given) {
  const std::string text = lower(trim(given));
  if (text.find('-') != 4) return history::today() - std::chrono::floor<Date::duration>(parse_duration(text));
  for (const char* form : {"%F", "%F %R", "%F %T", "%Ft%R", "%Ft%T", "%Ft%Tz"}) {
    std::tm parts{.tm_isdst = -1};
    const char* end = strptime(text.c_str(), form, &parts);
    if (end != nullptr && *end == '\0') return Date(1s * (text.ends_with('z') ? timegm(&parts) : mktime(&parts)));
  }
  throw Error("is not a date; write it like 2026-12-01 or 2026-12-01 14:30, or as a time such as 7d");
}

std::string written(Date date, bool local) {
  const time_t seconds = date.time_since_epoch() / 1s;
  std::tm at{};
  local ? localtime_r(&seconds, &at) : gmtime_r(&seconds, &at);
  return fmt::format("{}-{:02}-{:02}{}{:02}:{:02}:{:02}{}", at.tm_year + 1900, at.tm_mon + 1, at.tm_mday,
                     local ? " " : "T", at.tm_hour, at.tm_min, at.tm_sec, local ? "" : "Z");
}

struct Total {
  std::string name;
  size_t jobs = 0;
  Duration run{};
  Duration queued{};
  Duration device_time{};
  Bytes peak;
  uint64_t refusals = 0;
};
using Totals = std::map<uid_t, Total>;

Totals add_up(const std::vector<Job>& jobs) {
  Totals totals;
  for (const Job& job : jobs) {
    Total& total = totals[job.user];
    if (total.jobs++ == 0) total.name = user_name(job.user);
    total.run += job.seen - job.started;
    total.queued += job.queued;
    total.device_time += job.device_time;
    total.peak = std::max(total.peak, job.peak);
    total.refusals += job.refusals;
  }
  return totals;
}

constexpr std::array kFields{"name",
                             "user",
                             "uid",
                             "command",
                             "devices",
                             "start",
                             "end",
                             "reason",
                             "queued_seconds",
                             "device_seconds",
                             "peak_memory_bytes",
                             "memory_limit_bytes",
                             "refused_allocations",
                             "concurrent",
                             "mps_server_memory_bytes"};

std::string seconds(Duration length) { return fmt::format("{}.{:03}", length / 1s, length % 1s / 1ms); }
const std::string& command_of(const Job& job) { return job.command.empty() ? job.program : job.command; }

/// In the order of kFields. A library's tree of 100,000 jobs would take seconds to make.
template <class Quote>
std::array<std::string, kFields.size()> fields(const Job& job, const Totals& totals, Quote quote,
                                               const std::string& null) {
  return {quote(job.name),
          quote(totals.at(job.user).name),
          std::to_string(job.user),
          quote(command_of(job)),
          quote(job.devices),
          quote(written(job.started, false)),
          job.reason != "running" ? quote(written(job.seen, false)) : null,
          quote(job.reason),
          seconds(job.queued),
          seconds(job.device_time),
          std::to_string(job.peak.count),
          job.limit.count != 0 ? std::to_string(job.limit.count) : null,
          std::to_string(job.refusals),
          job.mps_server ? "true" : "false",
          job.mps_server ? std::to_string(job.mps_server->count) : null};
}

void print_as_json(const std::vector<Job>& jobs, const Totals& totals) {
  const auto quote = [](const std::string& text) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    return std::ranges::all_of(text, is_plain) ? '"' + text + '"'
                                               : Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::string text = "{\"jobs\": [";
  for (const Job& job : jobs) {
    text += &job == jobs.data() ? "\n  {" : ",\n  {";
    const auto values = fields(job, totals, quote, "null");
    for (size_t i = 0; i < values.size(); ++i)
      text.append(i != 0 ? ", \"" : "\"").append(kFields.at(i)).append("\": ").append(values.at(i));
    text += '}';
  }
  Json sums = Json::array();
  for (const auto& [uid, total] : totals) {
    sums.push_back({{"user", total.name},
                    {"uid", uid},
                    {"jobs", total.jobs},
                    {"run_seconds", ratio(total.run, 1s)},
                    {"queued_seconds", ratio(total.queued, 1s)},
                    {"device_seconds", ratio(total.device_time, 1s)},
                    {"peak_memory_bytes", total.peak.count},
                    {"refused_allocations", total.refusals}});
  }
  print_text(text);
  print_text(fmt::format("\n], \"totals\": {}}}\n", sums.dump(2, ' ', false, Json::error_handler_t::replace)));
}

void print_as_csv(const std::vector<Job>& jobs, const Totals& totals) {
  const auto quote = [](const std::string& text) {
    // A spreadsheet would take it for a formula.
    std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "'" + text : text;
    if (cell.find_first_of(",\"\r\n") == std::string::npos) return cell;
    for (size_t at = cell.find('"'); at != std::string::npos; at = cell.find('"', at + 2)) cell.insert(at, 1, '"');
    return '"' + cell + '"';
  };
  std::string text = fmt::format("{}\n", fmt::join(kFields, ","));
  for (const Job& job : jobs)
    fmt::format_to(std::back_inserter(text), "{}\n", fmt::join(fields(job, totals, quote, ""), ","));
  print_text(text);
}

void print_as_tables(const std::vector<Job>& jobs, const Totals& totals) {
  std::vector<Row> rows{
      {"NAME", "USER", "START", "RAN", "REASON", "QUEUED", "DEVICE", "PEAK", "LIMIT", "REFUSED", "COMMAND"}};
  for (const Job& job : jobs) {
    rows.push_back({job.name, totals.at(job.user).name, written(job.started, true), to_string(job.seen - job.started),
                    job.reason, to_string(job.queued), to_string(job.device_time), to_string(job.peak),
                    job.limit.count != 0 ? to_string(job.limit) : "-", std::to_string(job.refusals),
                    (job.mps_server ? "(concurrent) " : "") + command_of(job)});
  }
  print_table(rows);
  rows = {{"USER", "JOBS", "RAN", "QUEUED", "DEVICE", "PEAK", "REFUSED"}};
  for (const auto& [uid, total] : totals) {
    rows.push_back({total.name, std::to_string(total.jobs), to_string(total.run), to_string(total.queued),
                    to_string(total.device_time), to_string(total.peak), std::to_string(total.refusals)});
  }
  print_text("\n");
  print_table(rows);
}

}  // namespace

void show_history(const HistoryOptions& options) {
  const std::optional<uid_t> user = parse_flag("--user", options.user, parse_user);
  const Date since = parse_flag("--since", options.since, parse_since).value_or(Date());
  await_watchers(CommandContext().registry().path());
  const std::string directory = history::directory();
  std::filesystem::path nearest = directory;
  for (std::error_code closed; !std::filesystem::exists(nearest, closed) && nearest.has_relative_path();)
    nearest = nearest.parent_path();
  if (access((nearest / ".").c_str(), W_OK) != 0)
    say(fmt::format("{}, so this user's jobs are not recorded", system_error("write in", directory).what()));

  std::vector<Job> jobs = history::read(directory, user, since);
  const std::string boot = history::this_boot();
  for (Job& job : jobs) {
    if (!job.reason.empty()) continue;
    job.reason = job.boot == boot && SliceDir(job.state_dir, job.id).running() ? "running" : "lost";
    if (job.reason == "running") job.seen = history::today();
  }
  std::erase_if(jobs, [&](const Job& job) { return job.seen < since; });
  (options.json ? print_as_json : options.csv ? print_as_csv : print_as_tables)(jobs, add_up(jobs));
}

}  // namespace gpuslice::cli
