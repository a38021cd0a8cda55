#include "core/demand.h"

#include <algorithm>
#include <cmath>

namespace gpuslice {
namespace {

constexpr Duration kAppetiteMemory = 40ms;
constexpr double kBecomesSaturated = 0.8;
constexpr double kStaysSaturated = 0.6;

/// A density that is still valid is revised from this much exclusive use.
constexpr Duration kRevision = 50ms;
/// Trials hold other slices back, so each that confirms the last doubles the time to the next.
constexpr Duration kMinValidity = 250ms;
constexpr Duration kMaxValidity = 4s;
constexpr double kConfirms = 0.25;

}  // namespace

void Demand::observe(Time now, Duration elapsed, Duration busy, bool exclusive) {
  if (!exclusive) return;
  if (now - elapsed - last_exclusive_ > kMinValidity && unsure(now)) exclusive_ = exclusive_busy_ = {};
  last_exclusive_ = now;
  exclusive_ += elapsed;
  exclusive_busy_ += busy;
  const bool trial = unsure(now);
  if (exclusive_ < (trial ? kTrial : kRevision)) return;
  const double seen = ratio(exclusive_busy_, exclusive_);
  conclude(now, trial ? seen : (density_ + seen) / 2, trial);
}

void Demand::conclude(Time now, double density, bool trial) {
  if (std::abs(density - density_) > kConfirms) {
    validity_ = {};
  } else if (trial) {
    validity_ *= 2;
  }
  validity_ = std::clamp(validity_, kMinValidity, kMaxValidity);
  valid_until_ = now + validity_;
  density_ = density;
  exclusive_ = exclusive_busy_ = {};
}

void Demand::note_work(Time now) {
  if (idle_ && now - last_work_ < kShortPause) last_short_pause_ = now;
  idle_ = false;
  last_work_ = now;
}

void Demand::note_appetite(Duration elapsed, bool hungry) {
  appetite_ += ((hungry ? 1 : 0) - appetite_) * -std::expm1(-ratio(elapsed, kAppetiteMemory));
  saturated_ = appetite_ >= (saturated_ ? kStaysSaturated : kBecomesSaturated);
}

bool Demand::active(Time now) const { return !idle_ || (pauses(now) && now - last_work_ < kShortPause); }

}  // namespace gpuslice
