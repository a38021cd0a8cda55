#include "sched/load_estimator.h"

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

// Probes hold other slices back, so they are short where the answer is plain. A training step has
// host-bound stretches, so a job that was dense takes longer to be cleared.
constexpr double kPlainlyLight = 0.3;
constexpr Duration kPlainProbe = 5ms;
constexpr Duration kProbe = 12ms;
constexpr Duration kReprobe = 30ms;
/// A duty cycle that is still valid is revised from this much exclusive use.
constexpr Duration kRevision = 50ms;

/// Each probe that confirms the last doubles the time to the next.
constexpr Duration kMinValidity = 250ms;
constexpr Duration kMaxValidity = 2s;
/// A light job is left alone this many times longer, unless kUnbroken samples in a row find it busy.
/// Among others that fill the device, about one in thirty finds it idle.
constexpr int kLightReprieve = 16;
constexpr uint64_t kUnbroken = 200;

}  // namespace

void LoadEstimator::observe(Time now, Duration elapsed, Duration busy, bool exclusive) {
  if (!exclusive) return;
  if (unsure_ && now - elapsed - last_exclusive_ > kMinValidity) exclusive_ = exclusive_busy_ = {};
  last_exclusive_ = now;
  exclusive_ += elapsed;
  exclusive_busy_ += busy;
  if (exclusive_ < kPlainProbe) return;
  const double seen = ratio(exclusive_busy_, exclusive_);
  if (exclusive_ < evidence_needed(seen)) return;
  const double duty_cycle = unsure_ ? seen : (duty_cycle_ + seen) / 2;
  // A revision rests on few samples, and once a job is cleared it has no turns in which to be revised again.
  if (!unsure_ && saturated_ && duty_cycle_ >= kDense && duty_cycle < kDense) return doubt();
  conclude(now, duty_cycle);
}

void LoadEstimator::doubt() {
  unsure_ = true;
  exclusive_ = exclusive_busy_ = {};
}

Duration LoadEstimator::evidence_needed(double seen) const {
  if (!unsure_) return kRevision;
  if (seen < kDense && duty_cycle_ >= kDense && concluded_at_ != kLongAgo) return kReprobe;
  return seen < kPlainlyLight ? kPlainProbe : kProbe;
}

void LoadEstimator::conclude(Time now, double duty_cycle) {
  if ((duty_cycle >= kDense) != (duty_cycle_ >= kDense)) {
    validity_ = {};
  } else if (unsure_ && saturated_) {
    validity_ *= 2;
  }
  validity_ = std::clamp(validity_, kMinValidity, kMaxValidity);
  concluded_at_ = now;
  duty_cycle_ = duty_cycle;
  unsure_ = false;
  measured_busy_ = saturated_;
  exclusive_ = exclusive_busy_ = {};
}

void LoadEstimator::note_work(Time now) {
  if (idle_ && now - last_work_ < kShortPause) {
    pauses_ = recent_pauses(now) + 1;
    last_pause_ = now;
  }
  idle_ = false;
  last_work_ = now;
}

void LoadEstimator::note_appetite(Time now, Duration elapsed, bool hungry) {
  appetite_ += ((hungry ? 1 : 0) - appetite_) * -std::expm1(-ratio(elapsed, kAppetiteMemory));
  saturated_ = appetite_ >= (saturated_ ? kStaysSaturated : kBecomesSaturated);
  if (appetite_ < kLull) measured_busy_ = false;

  const bool suspect = duty_cycle_ >= kDense || (saturated_ && !measured_busy_) || unbroken_ > kUnbroken;
  if (!unsure_ && now - concluded_at_ > validity_ * (suspect ? 1 : kLightReprieve)) doubt();
}

// Not exp, whose current version is newer than glibc 2.28.
double LoadEstimator::recent_pauses(Time now) const {
  return pauses_ * (1 + std::expm1(-ratio(now - last_pause_, kPauseMemory)));
}

bool LoadEstimator::pauses(Time now) const { return recent_pauses(now) >= kManyPauses; }

bool LoadEstimator::active(Time now) const { return !idle_ || (now - last_work_ < kShortPause && pauses(now)); }

}  // namespace gpuslice
