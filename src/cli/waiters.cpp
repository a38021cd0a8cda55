#include "cli/waiters.h"

#include <sys/stat.h>

#include "admission/survey.h"
#include "devices/gauge.h"
#include "state/members.h"

namespace gpuslice::cli {

using namespace admission;

std::vector<WaiterView> view_waiters(const std::string& state_dir) {
  const std::vector<Waiter> waiters = read_waiters(state_dir);
  if (waiters.empty()) return {};
  const Survey survey(state_dir);
  devices::MemoryGauge gauge;
  UnreservedUse use(std::ref(gauge));
  std::optional<MemberFinder> finder;
  std::map<uint64_t, size_t> places;
  std::vector<WaiterView> views;
  foresee(waiters, survey.slices(), use, [&](const Waiter& waiter, Room& room, const Outcome& outcome) {
    struct stat file {};
    if (stat(waiter.path().c_str(), &file) != 0) return true;
    const Request& request = waiter.request();
    WaiterView& view = views.emplace_back(WaiterView{
        waiter.name(), ++places[request.parent], file.st_uid, waiter.pid(), std::nullopt, request, outcome.lack,
        outcome.chosen.empty() ? room.describe(request, outcome) : "there is room for it", waiter.stopped()});
    if (!view.pid) {
      for (const pid_t pid : (finder ? *finder : finder.emplace()).signers(file.st_ino)) view.pid = pid;
    }
    for (const LiveSlice& slice : survey.slices()) {
      if (slice.record.id == request.parent) view.parent = slice.record.name();
    }
    return true;
  });
  return views;
}

}  // namespace gpuslice::cli
