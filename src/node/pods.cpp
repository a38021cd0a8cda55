#include "node/rpc.h"
#include "node/service.h"
#include "pod_resources.grpc.pb.h"

namespace gpuslice::node {

std::map<Key, Owner> list_owners(const Options& options) {
  const v1::Pods reply = call<v1::PodResourcesLister>(options.kubelet_dir + "/pod-resources/kubelet.sock",
                                                      &v1::PodResourcesLister::Stub::List, v1::Everything());
  const std::string ours = fmt::format("{}=", kCdiKind);
  std::map<Key, Owner> owners;
  for (const auto& pod : reply.pods()) {
    for (const auto& container : pod.containers()) {
      const Owner owner{pod.name_space(), pod.name(), container.name()};
      Key ids;
      for (const auto& devices : container.devices()) {
        if (devices.resource() == options.resource_name) ids.insert(devices.ids().begin(), devices.ids().end());
      }
      owners.emplace(ids, owner);
      for (const auto& claim : container.claims()) {
        for (const auto& part : claim.parts()) {
          for (const auto& device : part.cdi_devices()) {
            if (device.name().starts_with(ours)) owners.emplace(Key{device.name().substr(ours.size())}, owner);
          }
        }
      }
    }
  }
  return owners;
}

}  // namespace gpuslice::node
