// The devices that this node offers, and their health.
#pragma once

#include <atomic>
#include <list>
#include <optional>

#include "base/clock.h"
#include "devices/inventory.h"
#include "devices/library.h"
#include "devices/nvidia/nvml_api.h"
#include "node/options.h"

namespace gpuslice::node {

struct Card {
  Card(std::string its_id, std::string its_index, const Device& its_device, bool is_mig = false)
      : id(std::move(its_id)), index(std::move(its_index)), device(its_device), mig(is_mig) {}

  /// As people see it: "GPU-...", "CPU-..." or "MIG-...".
  std::string id;
  /// As NVIDIA's runtime numbers it.
  std::string index;
  Device device;
  /// The hardware has already cut it, so it is neither split nor put in a slice.
  bool mig = false;
  std::optional<int> numa;
  /// N of /dev/nvidiaN, or of /dev/dri/renderDN for an HSA device.
  std::optional<unsigned> minor;

  nvmlDevice_t handle = nullptr;
  Time faulted_at = kLongAgo;
  std::atomic<bool> healthy{true};

  [[nodiscard]] bool nvidia() const { return mig || (device.apis & kCuda) != 0; }
  [[nodiscard]] std::string render_node() const { return fmt::format("/dev/dri/renderD{}", minor.value()); }
};

class Fleet {
 public:
  /// Call it before any thread starts. Throws if the scaling cannot be honoured.
  explicit Fleet(const Options& options);

  [[nodiscard]] const std::list<Card>& cards() const { return cards_; }
  [[nodiscard]] const devices::Inventory& inventory() const { return inventory_; }
  /// What all of a card's slices may have between them.
  [[nodiscard]] Bytes advertised(const Card& card) const;

  void check_health();
  /// Changes whenever a card's health does.
  [[nodiscard]] uint64_t generation() const { return generation_; }

 private:
  void keep_chosen();
  void add_nvidia_details();
  void add_instances(nvmlDevice_t parent, unsigned index);
  void locate(Card& card) const;
  void locate_hsa(Card& card, const devices::PciAddress& place) const;
  void require_swap() const;
  [[nodiscard]] bool answers(const Card& card) const;

  const Options& options_;
  devices::Inventory inventory_;
  devices::Library nvml_{"libnvidia-ml.so.1"};
  nvmlEventSet_t events_ = nullptr;
  std::list<Card> cards_;
  std::atomic<uint64_t> generation_{1};
};

}  // namespace gpuslice::node
