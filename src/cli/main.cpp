// The command line's grammar.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "cli/commands.h"
#include "devices/inventory.h"

namespace gpuslice::cli {
namespace {

constexpr const char* kVersion = "gpuslice " GPUSLICE_VERSION;

/// Unlike a plain optional, this tells an empty value from a missing flag.
CLI::Option* add_flag_with_value(CLI::App& command, const std::string& name, Flag& flag, const std::string& type,
                                 const std::string& help) {
  return command
      .add_option_function<std::string>(
          name, [&flag](const std::string& value) { flag = value; }, help)
      ->type_name(type);
}

void add_settings(CLI::App& command, admission::SettingFlags& flags) {
  add_flag_with_value(command, "--memory", flags.memory, "SIZE|N%",
                      "Limit and reservation on each device, as in 8G or 25%; or none");
  add_flag_with_value(command, "--compute", flags.compute, "N%",
                      "Cap on the share of device time, even on an idle device");
  add_flag_with_value(command, "--min-compute", flags.min_compute, "N%",
                      "Share of device time that it gets whenever it has work, whatever outranks it");
  add_flag_with_value(command, "--weight", flags.weight, "N", "Share among busy slices: 1 to 10000, at first 100");
  add_flag_with_value(command, "--priority", flags.priority, "high|normal|low", "A higher slice's work goes first");
}

void add_slice_flags(CLI::App& command, admission::SliceFlags& options) {
  command.add_option("--device", options.devices, "An index, a UUID or the start of one; may be repeated, or a list")
      ->delimiter(',')
      ->type_name("SEL")
      ->allow_extra_args(false);
  add_settings(command, options.settings);
  add_flag_with_value(command, "--name", options.name, "NAME", "Letters, digits, '.', '_' and '-'");
  command.add_flag("--wait", options.wait, "Queue until the memory and the minimum can be reserved");
  add_flag_with_value(command, "--wait-timeout", options.wait_timeout, "TIME",
                      "The same, but give up after this, as in 10m");
  command.add_flag("--swap", options.swap, "Let its memory move to the host while others need the room");
}

void add_cdi(CLI::App& app, CdiOptions& options) {
  CLI::App& command = *app.add_subcommand("cdi", "Make a slice for a Docker or Podman container");
  add_slice_flags(command, options.slice);
  command.add_option("--spec-dir", options.spec_dir, "Where the runtime reads CDI specs")->capture_default_str();
  command.add_option("--data-dir", options.data_dir, "Where the libraries are copied to")->capture_default_str();
  add_flag_with_value(command, "--remove", options.remove, "NAME", "Remove this slice and its spec");
  command.callback([&] { cdi(options); });
}

CLI::App& add_name(CLI::App& command, std::string& name) {
  command.add_option("NAME", name, "The slice, as `gpuslice ps` names it")->required();
  return command;
}

void add_bench_flags(CLI::App& command, BenchOptions& options) {
  const std::array requests{
      add_flag_with_value(command, "-s", options.sources, "LIST", "Pools to copy from, as in 0,1"),
      add_flag_with_value(command, "-d", options.destinations, "LIST", "Pools to copy to"),
      add_flag_with_value(command, "-b", options.both_ways, "LIST", "Copy both ways between each two of these pools"),
      command.add_flag("-a", options.all, "Copy one way between all pools"),
      command.add_flag("-A", options.all_both_ways, "Copy both ways between all pools"),
      add_flag_with_value(command, "-r", options.reads, "POOL,AGENT,...", "Each agent reads its pool"),
      add_flag_with_value(command, "-w", options.writes, "POOL,AGENT,...", "Each agent writes its pool"),
      add_flag_with_value(command, "-m", options.sizes, "LIST", "Sizes in MiB"),
      command.add_flag("-l", options.latency, "Time single small copies"),
      command.add_flag("-v", options.verify, "Verify the data"),
      add_flag_with_value(command, "-i", options.fill, "NUMBER", "Fill buffers with this"),
      command.add_flag("-c", options.host_timer, "Time by the host's clock"),
      command.add_flag("--csv", options.csv, "Print CSV")
          ->excludes(command.add_flag("--json", options.json, "Print JSON")),
      add_flag_with_value(command, "--html", options.html, "FILE", "Also write a page with plots"),
      add_flag_with_value(command, "--baseline", options.baseline, "FILE", "Fail if slower than this earlier --json")};
  add_flag_with_value(command, "--tolerance", options.tolerance, "N%", "How much slower is no regression; 10%")
      ->needs(requests.back());
  const std::array listings{command.add_flag("-t", options.topology, "Show the topology"),
                            command.add_flag("-e", options.list, "List the agents")};
  command.set_version_flag("-q", kVersion, "Show the version");
  command.callback([=] {
    for (const CLI::Option* listing : listings) {
      for (const CLI::Option* request : requests) {
        if (*listing && *request)
          throw Error("{}: measures nothing, so it does not go with {}", listing->get_name(), request->get_name());
      }
    }
  });

  CLI::App& queues = *command.add_subcommand("queues", "Count the queues that really run at once")->fallthrough();
  queues.add_option("--device", options.devices, "An index, a UUID or the start of one; may be repeated, or a list")
      ->delimiter(',')
      ->type_name("SEL")
      ->allow_extra_args(false);
  queues.callback([&] { options.queues = true; });
}

/// The commands that measure and check.
class Instruments {
 public:
  explicit Instruments(CLI::App& app)
      : topology_(*app.add_subcommand("topology", "Show agents, memory pools and links")),
        bench_(*app.add_subcommand("bench", "Measure copies, reads, writes and queues")),
        check_(*app.add_subcommand("check", "Check devices' identities, and that slices hold")) {
    topology_.add_flag("--json", survey_options_.json, "Print JSON");
    add_flag_with_value(topology_, "--api", survey_options_.api, "cuda|opencl|hsa",
                        "The route, where a device has several");
    add_bench_flags(bench_, bench_options_);
    add_flag_with_value(bench_, "--api", bench_options_.api, "cuda|opencl|hsa",
                        "The route, where a device has several");
    check_.add_flag("--json", survey_options_.json, "Print JSON");
    add_flag_with_value(check_, "--api", survey_options_.api, "cuda|opencl|hsa|vulkan", "Check only this route");
    add_flag_with_value(check_, "--inside", inside_, "ROLE", "")->group("");
  }

  /// Whichever was asked for, if any was.
  [[nodiscard]] int run() const {
    if (topology_.parsed()) show_topology(survey_options_);
    if (inside_) return probe(survey_options_.api.value_or(""), *inside_), 0;
    return bench_.parsed() ? bench(bench_options_) : check_.parsed() ? check(survey_options_) : 0;
  }

 private:
  CLI::App& topology_;
  CLI::App& bench_;
  CLI::App& check_;
  SurveyOptions survey_options_;
  BenchOptions bench_options_;
  Flag inside_;
};

/// The commands for running a shared machine.
class Administration {
 public:
  explicit Administration(CLI::App& app) {
    CLI::App& stopping =
        add_name(*app.add_subcommand("stop", "End a slice's processes, or a command that waits"), name_);
    add_flag_with_value(stopping, "--grace", grace_, "TIME", "From SIGTERM to SIGKILL; 10s");
    stopping.callback([this] { stop(name_, grace_); });

    CLI::App& policy = *app.add_subcommand("policy", "Show what the policy allows, and check it");
    add_flag_with_value(policy, "FILE", policy_.file, "", "A file to check, in place of the one in force");
    add_flag_with_value(policy, "--user", policy_.user, "NAME", "Whose; without it, yours");
    policy.add_flag("--json", policy_.json, "Print JSON");
    policy.callback([this] { show_policy(policy_); });

    CLI::App& history = *app.add_subcommand("history", "List the jobs that have run, with totals for each user");
    add_flag_with_value(history, "--user", history_.user, "NAME", "Only this user's");
    add_flag_with_value(history, "--since", history_.since, "DATE|TIME",
                        "Only those that have run since, as in 2026-12-01 or 7d");
    history.add_flag("--csv", history_.csv, "Print CSV")
        ->excludes(history.add_flag("--json", history_.json, "Print JSON"));
    history.callback([this] { show_history(history_); });

    CLI::App& metrics = *app.add_subcommand("metrics", "Print or serve metrics for Prometheus");
    add_flag_with_value(metrics, "--listen", listen_, "[HOST:]PORT", "Serve /metrics; with no host, on loopback");
    metrics.callback([this] { show_metrics(listen_); });
  }

 private:
  std::string name_;
  Flag grace_;
  PolicyOptions policy_;
  HistoryOptions history_;
  Flag listen_;
};

/// `rest` is empty, or starts with "--".
std::vector<std::string> command_of(const CLI::App& starter, std::span<char*> rest) {
  std::vector<std::string> words = starter.remaining();
  if (words.empty()) return {rest.begin() + (rest.empty() ? 0 : 1), rest.end()};
  if (words.front().starts_with('-'))
    throw Error("{0} has no flag {1}; see `gpuslice {0} --help`", starter.get_name(), printable(words.front()));
  if (!rest.empty())
    throw Error("'{}' is neither a flag nor after --; quote a value that has a space", printable(words.front()));
  return words;
}

/// The commands that put programs into slices.
class Starters {
 public:
  explicit Starters(CLI::App& app)
      : run_(*app.add_subcommand("run", "Run a command in a new slice")->prefix_command()),
        exec_(*app.add_subcommand("exec", "Run a command in a slice that is running")->prefix_command()),
        login_(*app.add_subcommand("login", "Run a command in the slice of your logins")->prefix_command()),
        slurm_(*app.add_subcommand("slurm", "Act as Slurm's Prolog, TaskProlog or Epilog")) {
    run_.footer("The command follows the flags:\n  gpuslice run --memory 8G --compute 25% -- python train.py");
    add_slice_flags(run_, options_);
    add_flag_with_value(run_, "--trace", options_.trace, "FILE", "Record its calls, kernels and waits");
    add_flag_with_value(run_, "--time", options_.time, "TIME", "End it after this long, as in 2h");
    add_flag_with_value(run_, "--idle-timeout", options_.idle_timeout, "TIME",
                        "End it once it has held memory and launched nothing for this long");
    run_.add_flag("--concurrent", options_.concurrent, "Run at the same time as your other concurrent slices, by MPS");
    add_flag_with_value(run_, "--sm-share", options_.sm_share, "N%", "Bound a concurrent slice's multiprocessors");
    add_flag_with_value(run_, "--user", options_.user, "NAME", "For root: run it as this user, under their policy");
    add_name(exec_, name_).footer("The command follows the name:\n  gpuslice exec training -- nvidia-smi");
    add_name(*app.add_subcommand("env", "Print the variables that put programs into a running slice"), name_)
        .callback([this] { show_environment(name_); });
  }

  static bool takes_command(std::string_view verb) { return verb == "run" || verb == "exec" || verb == "login"; }

  /// Nothing if none was asked for.
  std::optional<int> start(std::span<char*> rest) {
    if (slurm_.parsed()) return slurm();
    if (exec_.parsed()) return exec(name_, command_of(exec_, rest));
    if (!run_.parsed() && !login_.parsed()) return std::nullopt;
    const std::vector<std::string>& command = options_.command = command_of(run_.parsed() ? run_ : login_, rest);
    return run_.parsed() ? run(options_) : login(command.empty() ? "" : command.front(), command);
  }

 private:
  CLI::App& run_;
  CLI::App& exec_;
  CLI::App& login_;
  CLI::App& slurm_;
  RunOptions options_;
  std::string name_;
};

int dispatch(std::span<char*> words) {
  const std::string_view verb = words.size() > 1 ? words[1] : "";
  // From the preloaded guest.
  if (words.size() > 3 && (verb == "adopt" || verb == "adopt-login"))
    return (verb == "adopt" ? adopt : login)(words[2], {words.begin() + 3, words.end()});
  // These use the GPU, or speak of the shell's own slice.
  if (verb != "bench" && verb != "env" && verb != "login") leave_login(words.data());
  CLI::App app("Run unmodified programs in a slice of a GPU.", "gpuslice");
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(0, 1);
  Starters starters(app);

  SetOptions set_options;
  CLI::App& set_command = *app.add_subcommand("set", "Change a running slice");
  add_name(set_command, set_options.name);
  add_settings(set_command, set_options.settings);
  set_command.callback([&] { set(set_options); });

  std::string name;
  add_name(*app.add_subcommand("suspend", "Hold a swappable slice's work, and give its memory back"), name)
      .callback([&] { suspend(name); });
  add_name(*app.add_subcommand("resume", "Let a suspended slice go on"), name).callback([&] { resume(name); });

  PsOptions ps_options;
  CLI::App& ps_command = *app.add_subcommand("ps", "List slices and what they use, and the commands that wait");
  add_flag_with_value(ps_command, "NAME", ps_options.name, "", "Show only this slice, with its processes");
  ps_command.add_flag("--json", ps_options.json, "Print JSON");
  ps_command.callback([&] { ps(ps_options); });

  DevicesOptions devices_options;
  CLI::App& devices_command = *app.add_subcommand("devices", "List devices");
  devices_command.add_flag("--json", devices_options.json, "Print JSON");
  add_flag_with_value(devices_command, "--split", devices_options.split, "N", "List each as N virtual devices");
  add_flag_with_value(devices_command, "--memory-scaling", devices_options.memory_scaling, "X", "Scale their memory");
  devices_command.callback([&] { list_devices(devices_options); });

  app.add_subcommand("top", "Watch devices and slices, and change their limits")->callback(top);
  CLI::App& trace_command = *app.add_subcommand("trace", "Summarize a trace");
  trace_command.add_option("FILE", name, "From `gpuslice run --trace`")->required();
  trace_command.callback([&] { summarize_trace(name); });
  CdiOptions cdi_options;
  add_cdi(app, cdi_options);
  Instruments instruments(app);
  Administration administration(app);

  // The parser never sees what follows "--", so the command's words arrive untouched.
  const auto dashes =
      Starters::takes_command(verb) ? std::find(words.begin(), words.end(), std::string_view("--")) : words.end();
  try {
    app.parse(static_cast<int>(dashes - words.begin()), words.data());
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    throw Error("{}; see `gpuslice --help`", printable(error.what()));
  }

  if (const std::optional<int> status = starters.start({dashes, words.end()})) return *status;
  if (app.get_subcommands().empty()) throw Error("needs a command, such as run, ps or devices; see `gpuslice --help`");
  return instruments.run();
}

}  // namespace
}  // namespace gpuslice::cli

int main(int argc, char** argv) {
  try {
    gpuslice::devices::answer_if_asked({argv, static_cast<size_t>(argc)});
    return gpuslice::cli::dispatch({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {
    gpuslice::say(error.what());
    return gpuslice::cli::kFailed;
  }
}
