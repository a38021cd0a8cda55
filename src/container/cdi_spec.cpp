#include "container/cdi_spec.h"

#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace gpuslice::container {

using Json = nlohmann::json;

void CdiSpec::add(const Edits& more) {
  for (const auto& [variable, value] : more.variables) edits["env"].push_back(fmt::format("{}={}", variable, value));
  for (const Edits::Path& mount : more.mounts) {
    edits["mounts"].push_back({{"hostPath", mount.host},
                               {"containerPath", mount.container},
                               {"options", Json::array({"bind", mount.read_only ? "ro" : "rw"})}});
  }
  for (const Edits::Path& node : more.device_nodes)
    edits["deviceNodes"].push_back({{"path", node.container}, {"hostPath", node.host}});
}

void CdiSpec::add_hook(const Libraries& libraries) {
  edits["hooks"].push_back({{"hookName", "createContainer"}, {"path", libraries.hook()}});
}

void CdiSpec::write(const std::string& path, std::string_view kind, const std::string& name) const {
  const Json spec{
      {"cdiVersion", version}, {"kind", kind}, {"devices", Json::array({{{"name", name}, {"containerEdits", edits}}})}};
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  const std::string draft = path + ".draft";
  if (!(std::ofstream(draft) << spec << std::flush)) throw system_error("write", draft);
  std::filesystem::rename(draft, path);
}

}  // namespace gpuslice::container
