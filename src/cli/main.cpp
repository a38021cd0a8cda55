// The command line's grammar.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "cli/commands.h"

namespace gpuslice::cli {
namespace {

/// Unlike a plain optional, this tells an empty value from a missing flag.
void add_flag_with_value(CLI::App& command, const std::string& name, Flag& flag, const std::string& type,
                         const std::string& help) {
  command
      .add_option_function<std::string>(
          name, [&flag](const std::string& value) { flag = value; }, help)
      ->type_name(type);
}

void add_settings(CLI::App& command, SettingFlags& flags) {
  add_flag_with_value(command, "--memory", flags.memory, "SIZE|N%",
                      "Limit and reservation on each device, as in 8G or 25%");
  add_flag_with_value(command, "--compute", flags.compute, "N%",
                      "Cap on the share of device time, even on an idle device");
  add_flag_with_value(command, "--weight", flags.weight, "N", "Share among busy slices: 1 to 10000, at first 100");
  add_flag_with_value(command, "--priority", flags.priority, "high|normal|low", "A higher slice's work goes first");
}

CLI::App& add_name(CLI::App& command, std::string& name) {
  command.add_option("NAME", name, "The slice, as `gpuslice ps` names it")->required();
  return command;
}

int dispatch(std::span<char*> words) {
  CLI::App app("Run unmodified programs in a slice of a GPU.", "gpuslice");
  app.set_version_flag("--version", "gpuslice " GPUSLICE_VERSION);
  app.require_subcommand(0, 1);

  RunOptions run_options;
  CLI::App& run_command = *app.add_subcommand("run", "Run a command in a new slice");
  run_command.footer("The command follows the flags:\n  gpuslice run --memory 8G --compute 25% -- python train.py");
  run_command.add_option("--device", run_options.devices, "An index, a UUID or the start of one; may be repeated")
      ->type_name("SEL")
      ->allow_extra_args(false);
  add_settings(run_command, run_options.settings);
  add_flag_with_value(run_command, "--name", run_options.name, "NAME", "Letters, digits, '.', '_' and '-'");
  run_command.add_flag("--wait", run_options.wait, "Queue until the memory can be reserved");
  run_command.add_flag("--swap", run_options.swap, "Let its memory move to the host while others need the room");
  run_command.prefix_command();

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
  CLI::App& ps_command = *app.add_subcommand("ps", "List slices and what they use");
  ps_command.add_flag("--json", ps_options.json, "Print JSON");
  ps_command.callback([&] { ps(ps_options); });

  DevicesOptions devices_options;
  CLI::App& devices_command = *app.add_subcommand("devices", "List devices");
  devices_command.add_flag("--json", devices_options.json, "Print JSON");
  add_flag_with_value(devices_command, "--split", devices_options.split, "N", "List each as N virtual devices");
  add_flag_with_value(devices_command, "--memory-scaling", devices_options.memory_scaling, "X", "Scale their memory");
  devices_command.callback([&] { list_devices(devices_options); });

  // The parser never sees what follows "--", so the command's words arrive untouched.
  const bool is_run = words.size() > 1 && std::string_view(words[1]) == "run";
  const auto dashes = is_run ? std::find(words.begin(), words.end(), std::string_view("--")) : words.end();
  try {
    app.parse(static_cast<int>(dashes - words.begin()), words.data());
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    throw Error("{}; see `gpuslice --help`", printable(error.what()));
  }

  if (run_command.parsed()) {
    run_options.command = run_command.remaining();
    if (!run_options.command.empty() && run_options.command.front().starts_with('-')) {
      throw Error("run has no flag {}; see `gpuslice run --help`", printable(run_options.command.front()));
    }
    if (dashes != words.end()) {
      if (!run_options.command.empty()) {
        throw Error("'{}' is neither a flag nor after --; quote a value that has a space",
                    printable(run_options.command.front()));
      }
      run_options.command.assign(dashes + 1, words.end());
    }
    return run(run_options);
  }
  if (app.get_subcommands().empty()) throw Error("needs a command, such as run, ps or devices; see `gpuslice --help`");
  return 0;
}

}  // namespace
}  // namespace gpuslice::cli

int main(int argc, char** argv) {
  try {
    return gpuslice::cli::dispatch({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {
    gpuslice::say(error.what());
    return gpuslice::cli::kFailed;
  }
}
