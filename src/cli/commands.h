// The subcommands. Flags arrive as text, and each command parses its own.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace gpuslice::cli {

/// `bench` or `check` ran, and found something wrong.
constexpr int kFoundFault = 1;
/// Our own failures, as `env` numbers them.
constexpr int kFailed = 125;
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

using Flag = std::optional<std::string>;

/// What `run` and `set` have in common.
struct SettingFlags {
  Flag memory;
  Flag compute;
  Flag weight;
  Flag priority;
  /// In place of `memory`: a limit for each device index, and where they came from.
  std::map<size_t, Bytes> limits;
  std::string limits_source;
};

struct RunOptions {
  std::vector<std::string> devices;
  SettingFlags settings;
  Flag name;
  bool wait = false;
  bool swap = false;
  Flag trace;
  std::vector<std::string> command;
  /// The file to run, where that is not the command's first word.
  std::optional<std::string> program;
};

struct CdiOptions {
  RunOptions slice;
  std::string spec_dir = "/var/run/cdi";
  std::string data_dir = "/var/lib/gpuslice";
  Flag remove;
};

struct SetOptions {
  std::string name;
  SettingFlags settings;
};

struct DevicesOptions {
  bool json = false;
  Flag split;
  Flag memory_scaling;
};

struct PsOptions {
  bool json = false;
};

/// For `topology` and `check`.
struct SurveyOptions {
  bool json = false;
  Flag api;
};

struct BenchOptions {
  Flag sources;
  Flag destinations;
  Flag both_ways;
  Flag reads;
  Flag writes;
  bool all = false;
  bool all_both_ways = false;
  bool queues = false;
  std::vector<std::string> devices;

  Flag sizes;
  Flag fill;
  Flag api;
  bool latency = false;
  bool verify = false;
  bool host_timer = false;

  bool topology = false;
  bool list = false;
  bool json = false;
  bool csv = false;
  Flag html;
  Flag baseline;
  Flag tolerance;
};

/// Returns only if the command could not be started.
int run(const RunOptions& options);
/// Likewise, for a program that has HAMi's variables.
int adopt(const std::string& program, const std::vector<std::string>& words);
void cdi(const CdiOptions& options);
void top();
void summarize_trace(const std::string& path);
void set(const SetOptions& options);
void suspend(const std::string& name);
void resume(const std::string& name);
void list_devices(const DevicesOptions& options);
void ps(const PsOptions& options);
void list_agents(const SurveyOptions& options);
void show_topology(const SurveyOptions& options);
int bench(const BenchOptions& options);
int check(const SurveyOptions& options);
/// The part of `check` that runs inside a slice.
void probe(const std::string& api);

/// An error about a flag's value, in the form "--flag value: cause".
inline Error flag_error(std::string_view flag, std::string_view value, std::string_view cause) {
  constexpr size_t kShown = 80;
  return Error("{} {}{}: {}", flag, value.empty() ? "''" : printable(value.substr(0, kShown)),
               value.size() > kShown ? "..." : "", cause);
}

template <class Parser>
auto parse_flag(std::string_view flag, const Flag& value, Parser parser) -> std::optional<decltype(parser(*value))> {
  if (!value) return std::nullopt;
  try {
    return parser(*value);
  } catch (const Error& error) {
    throw flag_error(flag, *value, error.what());
  }
}

}  // namespace gpuslice::cli
