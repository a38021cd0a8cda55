#include "node/nvidia_spec.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <regex>

#include "base/text.h"

namespace gpuslice::node {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kOperatorsKind = "management.nvidia.com/gpu";
constexpr std::string_view kToolkitsKind = "nvidia.com/gpu";
constexpr uintmax_t kMaxFile = 4 << 20;

/// YAML does not say which scalars are numbers, and CDI does.
Json to_json(const YAML::Node& node, const std::string& key = "") {
  constexpr std::array kNumbers{"major", "minor", "fileMode", "uid", "gid", "timeout", "additionalGids"};
  Json value;
  if (node.IsScalar()) return std::ranges::count(kNumbers, key) != 0 ? Json(node.as<int64_t>()) : Json(node.Scalar());
  for (const auto& entry : node) {
    if (node.IsSequence()) value.push_back(to_json(entry, key));
    if (node.IsMap()) value[entry.first.Scalar()] = to_json(entry.second, entry.first.Scalar());
  }
  return value;
}

void merge(Json& edits, const Json& more) {
  for (const auto& [kind, list] : more.items()) {
    for (const Json& each : list.is_array() ? list : Json::array()) {
      if (std::count(edits[kind].begin(), edits[kind].end(), each) == 0) edits[kind].push_back(each);
    }
  }
}

/// With some toolkits, the operator's spec lacks the hook that puts an image's own newer driver first.
void add_compat_hook(Json& edits) {
  std::smatch version;
  const std::string mounts = edits.value("mounts", Json()).dump();
  if (edits.dump().find("enable-cuda-compat") != std::string::npos || !edits.contains("hooks") ||
      !std::regex_search(mounts, version, std::regex(R"(/libcuda\.so\.(\d+\.[\d.]+))")))
    return;
  for (auto hook = edits["hooks"].begin(); hook != edits["hooks"].end(); ++hook) {
    const Json words = hook->value("args", Json::array());
    if (words.size() < 2 || words[0] != "nvidia-cdi-hook" || words[1] != "update-ldcache") continue;
    Json compat = *hook;
    compat["args"] = {words[0], "enable-cuda-compat", "--host-driver-version=" + version.str(1)};
    edits["hooks"].insert(hook, compat);
    return;
  }
}

}  // namespace

std::optional<NvidiaSpec> NvidiaSpec::find(const Options& options) {
  std::optional<NvidiaSpec> found;
  for (const std::string& directory : {std::string("/etc/cdi"), options.cdi_dir}) {
    for (const std::string& name : names_in(directory, "")) {
      const std::string path = fmt::format("{}/{}", directory, name);
      if (name.find("nvidia") == std::string::npos || !(name.ends_with(".yaml") || name.ends_with(".json"))) continue;
      try {
        if (std::filesystem::file_size(path) > kMaxFile) throw Error("it is larger than {} bytes", kMaxFile);
        const YAML::Node file = YAML::LoadFile(path);
        const auto kind = file["kind"].as<std::string>();
        if (kind == kOperatorsKind) return NvidiaSpec(to_json(file));
        if (kind == kToolkitsKind) found = NvidiaSpec(to_json(file));
      } catch (const std::exception& error) {
        say(fmt::format("passing over {}: {}", printable(path), error.what()));
      }
    }
  }
  return found;
}

bool NvidiaSpec::is_operators() const { return spec_.at("kind") == kOperatorsKind; }

Json NvidiaSpec::edits_of(const Card& card) const {
  for (const std::string& name : {card.id, card.index, std::string("all")}) {
    for (const Json& device : spec_.value("devices", Json::array())) {
      if (device.value("name", "") != name) continue;
      Json edits = device.value("containerEdits", Json::object());
      if (name != "all") return edits;
      if (!is_operators() || card.mig || !card.minor) return nullptr;
      const std::regex shared(fmt::format("/dev/nvidia(ctl|-uvm|-uvm-tools|-modeset|{})", *card.minor));
      Json own{{"deviceNodes", Json::array()}};
      for (const Json& node : edits.value("deviceNodes", Json::array())) {
        if (std::regex_match(node.value("path", ""), shared)) own["deviceNodes"].push_back(node);
      }
      return own;
    }
  }
  return nullptr;
}

std::optional<container::CdiSpec> NvidiaSpec::for_cards(const std::vector<const Card*>& cards) const {
  container::CdiSpec result;
  result.version = std::max(result.version, spec_.value("cdiVersion", ""));
  merge(result.edits, spec_.value("containerEdits", Json::object()));
  for (const Card* card : cards) {
    const Json edits = edits_of(*card);
    if (edits.is_null()) return std::nullopt;
    merge(result.edits, edits);
  }
  if (is_operators()) add_compat_hook(result.edits);
  // So that NVIDIA's runtime, if the container has it too, adds nothing more.
  merge(result.edits, {{"env", {"NVIDIA_VISIBLE_DEVICES=void"}}});
  return result;
}

}  // namespace gpuslice::node
