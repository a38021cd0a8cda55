#include "node/container.h"

#include <algorithm>
#include <filesystem>

namespace gpuslice::node {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMountedList = "/var/run/nvidia-container-devices";

void add_nvidia(const Options& options, const Grant& grant, Edits& edits) {
  std::vector<std::string> ids;
  std::set<std::string> nodes{"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"};
  for (const Grant::Part& part : grant.parts) {
    if (!part.card->nvidia()) continue;
    ids.push_back(options.ids_by_index ? part.card->index : part.card->id);
    if (part.card->minor) nodes.insert(fmt::format("nvidia{}", *part.card->minor));
  }
  if (ids.empty()) return;
  edits.variables["NVIDIA_VISIBLE_DEVICES"] =
      options.list_by_mounts ? std::string(kMountedList) : fmt::format("{}", fmt::join(ids, ","));
  for (const std::string& id : ids) {
    if (options.list_by_mounts) edits.mounts.push_back({fmt::format("{}/{}", kMountedList, id), "/dev/null"});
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

Edits edits_for(const Options& options, const Grant& grant, const SliceDir* dir) {
  Edits edits;
  add_nvidia(options, grant, edits);
  add_amd(grant, edits);
  std::vector<Device> devices(grant.parts.size());
  std::ranges::transform(grant.parts, devices.begin(), [](const Grant::Part& part) { return part.card->device; });
  if (dir != nullptr) edits.add_slice(*dir, devices);
  return edits;
}

}  // namespace gpuslice::node
