#include "node/container.h"

#include <algorithm>
#include <filesystem>

#include "node/nvidia_spec.h"

namespace gpuslice::node {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMountedList = "/var/run/nvidia-container-devices";

std::vector<const Card*> nvidia_cards(const Grant& grant) {
  std::vector<const Card*> cards;
  for (const Grant::Part& part : grant.parts) {
    if (part.card->nvidia()) cards.push_back(part.card);
  }
  return cards;
}

void add_nvidia_nodes(const Options& options, const Grant& grant, Edits& edits) {
  std::set<std::string> nodes;
  for (const Card* card : nvidia_cards(grant)) {
    nodes.insert({"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"});
    if (card->minor) nodes.insert(fmt::format("nvidia{}", *card->minor));
  }
  for (const std::string& node : nodes) {
    const fs::path host = fs::path(options.driver_root) / "dev" / node;
    if (options.pass_device_specs && (fs::exists("/dev/" + node) || fs::exists(host)))
      edits.device_nodes.push_back({"/dev/" + node, host});
  }
}

/// AMD has no container runtime of its own: a container needs only the device files.
void add_amd(const Grant& grant, Edits& edits) {
  std::set<std::string> nodes;
  for (const Grant::Part& part : grant.parts) {
    if (is_masked(part.card->device) && part.card->minor) nodes.insert({"/dev/kfd", part.card->render_node()});
  }
  for (const std::string& node : nodes) edits.device_nodes.push_back({node, node});
}

}  // namespace

Edits slice_edits(const Options& options, const Grant& grant, const SliceDir* dir) {
  Edits edits;
  add_nvidia_nodes(options, grant, edits);
  add_amd(grant, edits);
  std::vector<Device> devices(grant.parts.size());
  std::ranges::transform(grant.parts, devices.begin(), [](const Grant::Part& part) { return part.card->device; });
  if (dir != nullptr) edits.add_slice(*dir, devices);
  return edits;
}

void tell_nvidia_runtime(const Options& options, const Grant& grant, Edits& edits) {
  const std::vector<const Card*> cards = nvidia_cards(grant);
  if (cards.empty()) return;
  // For a name of this kind, the runtime makes a spec of its own.
  const std::optional<NvidiaSpec> spec = NvidiaSpec::find(options);
  const std::string_view kind = spec && spec->is_operators() ? "runtime.nvidia.com/gpu=" : "";
  std::vector<std::string> names;
  for (const Card* card : cards) {
    names.push_back(fmt::format("{}{}", kind, options.ids_by_index ? card->index : card->id));
    if (!options.lists_by(kByMounts)) continue;
    const std::string leaf = options.ids_by_index ? card->index : card->id;
    edits.mounts.push_back(
        {fmt::format("{}/{}{}", kMountedList, kind.empty() ? "" : "cdi/runtime.nvidia.com/gpu/", leaf), "/dev/null"});
  }
  edits.variables["NVIDIA_VISIBLE_DEVICES"] =
      options.lists_by(kByMounts) ? std::string(kMountedList) : fmt::format("{}", fmt::join(names, ","));
}

CdiSpec driver_spec(const Options& options, const Grant& grant) {
  const std::vector<const Card*> cards = nvidia_cards(grant);
  if (const auto theirs = cards.empty() ? std::nullopt : NvidiaSpec::find(options)) {
    if (auto spec = theirs->for_cards(cards)) return std::move(*spec);
  }
  Edits edits;
  tell_nvidia_runtime(options, grant, edits);
  CdiSpec spec;
  spec.add(edits);
  return spec;
}

}  // namespace gpuslice::node
