#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/address.h"

namespace gpuslice::node {

enum class Mode { kDevicePlugin, kDra, kWebhook };

/// Bits of Options::list_strategies.
enum ListStrategy : uint8_t { kByVariable = 1, kByMounts = 2, kByAnnotation = 4, kByCri = 8 };

/// docs/kubernetes.md describes each.
struct Options {
  Mode mode = Mode::kDevicePlugin;
  uint32_t split = 2;
  Fraction memory_scaling;
  Fraction cores_scaling;
  std::string resource_name = "nvidia.com/gpu";
  bool spread = true;
  bool allow_cpu = false;
  bool fail_on_init_error = true;
  bool pass_device_specs = false;
  unsigned list_strategies = kByVariable;
  std::string annotation_prefix = "cdi.k8s.io/";
  /// Selectors; empty for all.
  std::vector<std::string> devices;
  bool ids_by_index = false;
  bool verbose = false;
  std::string driver_root = "/";
  std::string kubelet_dir = "/var/lib/kubelet";
  /// Empty for the one in `kubelet_dir`.
  std::string plugin_dir;
  std::string state_dir = "/dev/shm/gpuslice";
  std::string data_dir = "/var/lib/gpuslice";
  std::string cdi_dir = "/var/run/cdi";
  std::string account_dir = "/var/run/secrets/kubernetes.io/serviceaccount";
  std::string node_name;
  /// With no host, every address.
  Address listen{"", 9410};
  std::string tls_dir = "/etc/gpuslice/tls";
  std::vector<std::string> kept_schedulers;

  [[nodiscard]] bool lists_by(unsigned strategies) const { return (list_strategies & strategies) != 0; }

  [[nodiscard]] bool oversubscribed() const { return memory_scaling > Fraction{}; }
};

/// A flag overrides a variable, which overrides the file. Nothing if help or the version was printed.
std::optional<Options> read_options(int argc, char** argv);

bool parse_switch(std::string_view text);

}  // namespace gpuslice::node
