#include "node/driver_watch.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/posix.h"

namespace gpuslice::node {
namespace {

/// Asking starts every driver. While there is nothing to offer, or a driver fails, the pause doubles from the first of
/// these to the second. Otherwise it is the third.
constexpr Duration kFirstPause = 2s;
constexpr Duration kLongestPauseInWant = 30s;
constexpr Duration kUsualPause = 5min;

std::string module_version() {
  std::string line;
  std::getline(std::ifstream("/proc/driver/nvidia/version"), line);
  return line;
}

/// Changes when a GPU or a driver's library comes or goes.
std::string list_files(const devices::Inventory& inventory) {
  std::string text;
  for (const auto& [directory, prefix] :
       {std::pair("/dev", "nvidia"), {"/dev/dri", "render"}, {"/proc/driver/nvidia/gpus", ""}})
    text += fmt::format("{}", fmt::join(names_in(directory, prefix), " "));
  std::error_code missing;
  const auto written = std::filesystem::last_write_time(inventory.cuda_library, missing);
  return fmt::format("{} {}", text, written.time_since_epoch().count());
}

bool has_more(const devices::Inventory& inventory, const devices::Inventory& than) {
  return std::ranges::any_of(inventory.devices, [&](const Device& device) {
    return std::ranges::count(than.devices, device.uuid, &Device::uuid) == 0;
  });
}

}  // namespace

DriverWatch::DriverWatch(const Options& options, const Fleet& fleet)
    : options_(options),
      fleet_(fleet),
      module_(module_version()),
      files_(list_files(fleet.inventory())),
      pause_(kFirstPause) {}

DriverWatch::Change DriverWatch::look() {
  if (const std::string module = module_version(); module != module_ && !module.empty()) return Change::kKernelModule;
  const devices::Inventory& known = fleet_.inventory();
  if (answer_.valid()) {
    if (answer_.wait_for(0s) != std::future_status::ready) return Change::kNone;
    const devices::Inventory found = answer_.get();
    // A driver that fails has not shown that its devices are gone. Their health says what it can.
    return has_more(found, known) || (found.problems.empty() && has_more(known, found)) ? Change::kDevices
                                                                                        : Change::kNone;
  }

  const bool in_want = fleet_.cards().empty() || !known.problems.empty() ||
                       std::ranges::any_of(fleet_.cards(), [](const Card& card) { return !card.healthy; });
  const std::string files = list_files(known);
  if (std::exchange(files_, files) == files && Clock::now() - asked_at_ < (in_want ? pause_ : kUsualPause))
    return Change::kNone;
  asked_at_ = Clock::now();
  pause_ = in_want ? std::min(2 * pause_, kLongestPauseInWant) : kFirstPause;
  std::packaged_task ask([state_dir = options_.state_dir] { return devices::discover(state_dir); });
  answer_ = ask.get_future();
  std::thread(std::move(ask)).detach();
  return Change::kNone;
}

}  // namespace gpuslice::node
