#include "state/use.h"

#include "base/error.h"

namespace gpuslice {

std::vector<DeviceUse> read_use(const LiveSlice& slice) {
  std::vector<DeviceUse> uses(slice.record.device_count);
  try {
    const Ledger ledger = Ledger::snapshot(slice.ledger());
    const Time now = Clock::now();
    for (size_t i = 0; i < uses.size(); ++i) {
      const Meter& meter = ledger.meter(i);
      uses[i] = {ledger.used(i),
                 meter.recent_use(now, slice.record.started),
                 !meter.exact_recently(now),
                 meter.used(),
                 meter.held(),
                 ledger.swap_use(i),
                 meter.moving(),
                 meter.refusals(),
                 ledger.processes(i)};
    }
  } catch (const Error& error) {
    if (slice.running && !slice.dir.running()) return uses;  // it has just ended
    say(fmt::format("the use of slice {} is unknown: {}", slice.record.name(), error.what()));
  }
  return uses;
}

}  // namespace gpuslice
