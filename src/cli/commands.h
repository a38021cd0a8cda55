// The subcommands. Flags arrive as text, and each command parses its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "admission/flags.h"

namespace gpuslice::cli {

/// `bench` or `check` ran, and found something wrong.
constexpr int kFoundFault = 1;
/// Our own failures, as `env` numbers them.
constexpr int kFailed = 125;
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

struct RunOptions : admission::SliceFlags {
  Flag trace;
  std::vector<std::string> command;
  /// The file to run, where that is not the command's first word.
  std::optional<std::string> program;
  Flag user;
};

struct CdiOptions {
  admission::SliceFlags slice;
  std::string spec_dir = "/var/run/cdi";
  std::string data_dir = "/var/lib/gpuslice";
  Flag remove;
};

struct SetOptions {
  std::string name;
  admission::SettingFlags settings;
};

struct DevicesOptions {
  bool json = false;
  Flag split;
  Flag memory_scaling;
};

struct PsOptions {
  Flag name;
  bool json = false;
};

struct PolicyOptions {
  Flag file;
  Flag user;
  bool json = false;
};

struct HistoryOptions {
  Flag user;
  Flag since;
  bool json = false;
  bool csv = false;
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
int exec(const std::string& name, const std::vector<std::string>& command);
/// Whatever goes wrong with the slice, the command starts.
int login(const std::string& program, const std::vector<std::string>& command);
/// If this command was typed in a login, it starts again outside that slice.
void leave_login(char** words);
void show_environment(const std::string& name);
int slurm();
void cdi(const CdiOptions& options);
void top();
void summarize_trace(const std::string& path);
void set(const SetOptions& options);
void stop(const std::string& name, const Flag& grace);
void show_policy(const PolicyOptions& options);
void show_history(const HistoryOptions& options);
void show_metrics(const Flag& listen);
void suspend(const std::string& name);
void resume(const std::string& name);
void list_devices(const DevicesOptions& options);
void ps(const PsOptions& options);
void list_agents(const SurveyOptions& options);
void show_topology(const SurveyOptions& options);
int bench(const BenchOptions& options);
int check(const SurveyOptions& options);
/// The part of `check` that runs inside a slice.
void probe(const std::string& api, const std::string& role);

}  // namespace gpuslice::cli
