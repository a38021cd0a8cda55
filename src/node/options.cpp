#include "node/options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "config/yaml_file.h"

namespace gpuslice::node {
namespace {

using Text = std::string_view;

constexpr size_t kMaxValue = 1000;

/// Which of the words it is.
size_t one_of(Text text, std::initializer_list<Text> words) {
  const auto* found = std::find(words.begin(), words.end(), lower(trim(text)));
  if (found == words.end()) throw Error("must be one of {}", fmt::join(words, ", "));
  return static_cast<size_t>(found - words.begin());
}

std::string directory(Text text) {
  if (!trim(text).starts_with('/')) throw Error("must be an absolute path");
  return (std::filesystem::path(trim(text)) / "").lexically_normal().parent_path();
}

std::string matching(Text text, const char* pattern, Text what) {
  std::string value(trim(text));
  if (!std::regex_match(value, std::regex(pattern))) throw Error("must be {}", what);
  return value;
}

std::vector<std::string> items(Text list) {
  std::vector<std::string> found;
  while (!list.empty()) {
    if (const Text item = trim(take_item(list, ",")); !item.empty()) found.emplace_back(item);
  }
  return found;
}

unsigned strategies(Text list) {
  const auto bit = [](Text name) {
    return 1U << one_of(name, {"envvar", "volume-mounts", "cdi-annotations", "cdi-cri"});
  };
  unsigned bits = 0;
  for (const std::string& name : items(list)) bits |= bit(name);
  return bits != 0 ? bits : bit("");
}

struct Setting {
  Text name;
  /// Empty for a switch.
  Text type;
  Text help;
  void (*apply)(Options&, Text);
};

#define SET(field, value) [](Options& options, Text text) { options.field = value; }

const auto kSettings = std::to_array<Setting>({
    {"device-split-count", "N", "Virtual devices for each device (2)", SET(split, parse_count(text, kMaxSplit))},
    {"device-memory-scaling", "X", "Memory to advertise; above 1, slices swap (1)",
     SET(memory_scaling, parse_scaling(text))},
    {"device-cores-scaling", "X", "Time to advertise (1)", SET(cores_scaling, parse_scaling(text))},
    {"resource-name", "DOMAIN/NAME", "What pods ask for (nvidia.com/gpu)",
     SET(resource_name, matching(text, "[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?",
                                 "like example.com/gpu"))},
    {"allocation-policy", "spread|pack", "Which device a container goes on (spread)",
     SET(spread, one_of(text, {"spread", "pack"}) == 0)},
    {"allow-cpu", "", "Offer OpenCL CPU devices too", SET(allow_cpu, parse_switch(text))},
    {"fail-on-init-error", "", "With no device, exit and do not wait (true)",
     SET(fail_on_init_error, parse_switch(text))},
    {"pass-device-specs", "", "Give containers NVIDIA's device nodes", SET(pass_device_specs, parse_switch(text))},
    {"device-list-strategy", "LIST",
     "How runtimes are told the devices: envvar, volume-mounts, cdi-annotations, cdi-cri (envvar)",
     SET(list_strategies, strategies(text))},
    {"cdi-annotation-prefix", "DOMAIN/", "(cdi.k8s.io/)",
     SET(annotation_prefix, matching(text, "[a-z0-9]([a-z0-9.-]*[a-z0-9])?/", "like cdi.k8s.io/"))},
    {"devices", "LIST", "Offer only these, by index or UUID", SET(devices, items(text))},
    {"device-id-strategy", "uuid|index", "How they are named to it (uuid)",
     SET(ids_by_index, one_of(text, {"uuid", "index"}) == 1)},
    {"nvidia-driver-root", "DIR", "Where the host's dev/nvidia* lie (/)", SET(driver_root, directory(text))},
    {"mig-strategy", "none|single|mixed", "Has no effect",
     [](Options&, Text text) { one_of(text, {"none", "single", "mixed"}); }},
    {"enable-legacy-preferred", "", "Has no effect", [](Options&, Text text) { parse_switch(text); }},
    {"verbose", "N", "Above 0, log each allocation (0)",
     SET(verbose, matching(text, "[0-9]+", "a whole number").find_first_not_of('0') != Text::npos)},
    {"listen-address", "HOST:PORT", "For /metrics, /healthz and /readyz (:9410)", SET(listen, parse_address(text))},
    {"node-name", "NAME", "This node, for dra",
     SET(node_name, matching(text, "[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a node's name"))},
    {"kubelet-dir", "DIR", "(/var/lib/kubelet)", SET(kubelet_dir, directory(text))},
    {"device-plugin-dir", "DIR", "(device-plugins in the kubelet's)", SET(plugin_dir, directory(text))},
    {"tls-dir", "DIR", "With the webhook's tls.crt and tls.key (/etc/gpuslice/tls)", SET(tls_dir, directory(text))},
    {"keep-schedulers", "LIST", "Schedulers whose pods the webhook does not move to the stock one",
     SET(kept_schedulers, items(text))},
    {"gpuslice-state-dir", "DIR", "Shared with `gpuslice` on the host (/dev/shm/gpuslice)",
     SET(state_dir, directory(text))},
    {"gpuslice-data-dir", "DIR", "For the libraries that containers mount (/var/lib/gpuslice)",
     SET(data_dir, directory(text))},
    {"cdi-dir", "DIR", "(/var/run/cdi)", SET(cdi_dir, directory(text))},
    {"service-account-dir", "DIR", "With the API server's ca.crt and a token", SET(account_dir, directory(text))},
});

#undef SET

void apply(Options& options, const Setting& setting, Text source, Text value) {
  if (value.size() > kMaxValue) throw Error("{}: is longer than {} characters", source, kMaxValue);
  try {
    setting.apply(options, value);
  } catch (const Error& error) {
    throw Error("{} '{}': {}", source, printable(value), error.what());
  }
}

std::string variable_of(Text name) {
  std::string variable(name);
  for (char& c : variable) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return variable;
}

void apply_file(Options& options, const std::string& path) try {
  const YAML::Node file = config::load_yaml(path);
  if (file["sharing"]) {
    throw Error(
        "has NVIDIA's setting 'sharing'; for its replicas of timeSlicing or mps, set device-split-count, and set "
        "device-cores-scaling to the same for no caps");
  }
  if (file["flags"])
    throw Error("has NVIDIA's setting 'flags'; put each flag at the top, without 'version' or 'plugin'");
  std::set<const Setting*> seen;
  for (const auto& entry : file) {
    const std::string key = printable(entry.first.Scalar());
    const auto* setting = std::find_if(kSettings.begin(), kSettings.end(), [&](const Setting& each) {
      return config::plain_key(each.name) == config::plain_key(key);
    });
    if (setting == kSettings.end()) throw Error("has no setting called '{}'; see `gpuslice-node --help`", key);
    if (!seen.insert(setting).second) throw Error("sets {} twice", key);
    const bool is_list = setting->type == "LIST" && entry.second.IsSequence();
    if (!is_list && !entry.second.IsScalar()) throw Error("{} needs one value", key);
    apply(options, *setting, key,
          is_list ? fmt::format("{}", fmt::join(entry.second.as<std::vector<std::string>>(), ","))
                  : entry.second.Scalar());
  }
} catch (const std::exception& error) {
  throw Error("{}: {}", printable(path), error.what());
}

}  // namespace

bool parse_switch(Text text) { return one_of(text, {"false", "true", "0", "1", "no", "yes", "off", "on"}) % 2 == 1; }

std::optional<Options> read_options(int argc, char** argv) {
  CLI::App app("Slices for Kubernetes pods.", "gpuslice-node");
  app.set_version_flag("--version", "gpuslice-node " GPUSLICE_VERSION);
  app.footer("Each flag is also a variable, as in DEVICE_SPLIT_COUNT, and a key of the file.");
  app.fallthrough()->require_subcommand(1);
  app.add_subcommand("device-plugin", "Advertise each device as equal virtual devices");
  const CLI::App& dra = *app.add_subcommand("dra", "Serve claims for any amount, through Dynamic Resource Allocation");
  const CLI::App& webhook = *app.add_subcommand("webhook", "Turn HAMi's, KAI's and Volcano's requests into claims");
  std::string file;
  app.add_option("--config-file", file, "Settings in YAML")->envname("CONFIG_FILE")->type_name("FILE");
  for (const Setting& setting : kSettings) {
    const std::string flag = fmt::format("--{}", setting.name);
    CLI::Option* option =
        setting.type.empty() ? app.add_flag(flag) : app.add_option(flag)->type_name(std::string(setting.type));
    option->description(std::string(setting.help))->take_last();
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    app.exit(done);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw Error("{}; see `gpuslice-node --help`", printable(error.what()));
  }

  Options options{.mode = dra.parsed() ? Mode::kDra : webhook.parsed() ? Mode::kWebhook : Mode::kDevicePlugin};
  if (!file.empty()) apply_file(options, file);
  for (const Setting& setting : kSettings) {
    const std::string variable = variable_of(setting.name);
    const std::string flag = fmt::format("--{}", setting.name);
    if (const char* value = getenv(variable.c_str()); value != nullptr && *value != '\0')
      apply(options, setting, variable, value);
    for (const std::string& value : app[flag]->results()) apply(options, setting, flag, value);
  }
  if (options.mode == Mode::kDra && options.node_name.empty()) throw Error("dra needs --node-name, or NODE_NAME");
  if (options.plugin_dir.empty()) options.plugin_dir = options.kubelet_dir + "/device-plugins";
  return options;
}

}  // namespace gpuslice::node
