#include "core/demand.h"

#include <algorithm>
#include <cmath>

namespace gpuslice {
namespace {

constexpr Duration kAppetiteMemory = 40ms;
constexpr double kBecomesSaturated = 0.8;
constexpr double kStaysSaturated = 0.6;
/// After a lull this deep, what comes may be other work.
constexpr double kLull = 0.3;

constexpr Duration kPauseMemory = 200ms;
constexpr double kManyPauses = 2.5;

// Trials hold other slices back, so they are short where the answer is plain. A training step has
// host-bound stretches, so a job that was dense takes longer to be cleared.
constexpr double kPlainlyLight = 0.3;
constexpr Duration kPlainTrial = 5ms;
constexpr Duration kTrial = 12ms;
constexpr Duration kRetrial = 30ms;
/// A density that is still valid is revised from this much exclusive use.
constexpr Duration kRevision = 50ms;

/// Each trial that confirms the last doubles the time to the next.
constexpr Duration kMinValidity = 250ms;
constexpr Duration kMaxValidity = 2s;
/// A light job is left alone this many times longer, unless kUnbroken samples in a row find it busy.
/// Among others that fill the device, about one in thirty finds it idle.
constexpr int kLightReprieve = 16;
constexpr uint64_t kUnbroken = 200;

}  // namespace

void Demand::observe(Time now, Duration elapsed, Duration busy, bool exclusive) {
  if (!exclusive) return;
  if (unsure_ && now - elapsed - last_exclusive_ > kMinValidity) exclusive_ = exclusive_busy_ = {};
  last_exclusive_ = now;
  exclusive_ += elapsed;
  exclusive_busy_ += busy;
  if (exclusive_ < kPlainTrial) return;
  const double seen = ratio(exclusive_busy_, exclusive_);
  if (exclusive_ < evidence_needed(seen)) return;
  const double density = unsure_ ? seen : (density_ + seen) / 2;
  // A revision rests on few samples, and once a job is cleared it has no turns in which to be revised again.
  if (!unsure_ && saturated_ && density_ >= kDense && density < kDense) return doubt();
  conclude(now, density);
}

void Demand::doubt() {
  unsure_ = true;
  exclusive_ = exclusive_busy_ = {};
}

Duration Demand::evidence_needed(double seen) const {
  if (!unsure_) return kRevision;
  if (seen < kDense && density_ >= kDense && concluded_at_ != kLongAgo) return kRetrial;
  return seen < kPlainlyLight ? kPlainTrial : kTrial;
}

void Demand::conclude(Time now, double density) {
  if ((density >= kDense) != (density_ >= kDense)) {
    validity_ = {};
  } else if (unsure_ && saturated_) {
    validity_ *= 2;
  }
  validity_ = std::clamp(validity_, kMinValidity, kMaxValidity);
  concluded_at_ = now;
  density_ = density;
  unsure_ = false;
  measured_busy_ = saturated_;
  exclusive_ = exclusive_busy_ = {};
}

void Demand::note_work(Time now) {
  if (idle_ && now - last_work_ < kShortPause) {
    pauses_ = recent_pauses(now) + 1;
    last_pause_ = now;
  }
  idle_ = false;
  last_work_ = now;
}

void Demand::note_appetite(Time now, Duration elapsed, bool hungry) {
  appetite_ += ((hungry ? 1 : 0) - appetite_) * -std::expm1(-ratio(elapsed, kAppetiteMemory));
  saturated_ = appetite_ >= (saturated_ ? kStaysSaturated : kBecomesSaturated);
  if (appetite_ < kLull) measured_busy_ = false;

  const bool suspect = density_ >= kDense || (saturated_ && !measured_busy_) || unbroken_ > kUnbroken;
  if (!unsure_ && now - concluded_at_ > validity_ * (suspect ? 1 : kLightReprieve)) doubt();
}

// Not exp, whose current version is newer than glibc 2.28.
double Demand::recent_pauses(Time now) const {
  return pauses_ * (1 + std::expm1(-ratio(now - last_pause_, kPauseMemory)));
}

bool Demand::pauses(Time now) const { return recent_pauses(now) >= kManyPauses; }

bool Demand::active(Time now) const { return !idle_ || (now - last_work_ < kShortPause && pauses(now)); }

}  // namespace gpuslice
