#include "sched/load_estimator.h"

#include <cmath>

namespace gpuslice::sched {

void LoadEstimator::note_exclusive(Time now, Duration elapsed, Duration busy) {
  exclusive_ += elapsed;
  exclusive_busy_ += busy;
  if (exclusive_ < kProbe) return;
  const double seen = ratio(exclusive_busy_, exclusive_);
  const bool turns_light = measured_saturated_ && duty_cycle_ >= kDense && seen < kDense;
  if ((turns_light || !unsure_) && exclusive_ < kRevision) return;
  // Outside a probe the samples are few, and a job that is cleared has no turns in which to be revised again.
  if (turns_light && !unsure_) return doubt();
  conclude(now, seen);
}

void LoadEstimator::note_demand(Time now, Duration elapsed, bool has_work) {
  // Not exp, whose current version is newer than glibc 2.28.
  demand_ += ((has_work ? 1 : 0) - demand_) * -std::expm1(-ratio(elapsed, kSaturationMemory));
  const bool was_saturated = saturated_;
  saturated_ = demand_ >= (saturated_ ? kStaysSaturated : kBecomesSaturated);
  // What was seen of it before, such as a few launches as it started, is no part of the probe that follows.
  if (saturated_ && !was_saturated) exclusive_ = exclusive_busy_ = {};
  if (demand_ < kLull) measured_saturated_ = false;

  const bool plainly_light = duty_cycle_ < kDense && unbroken_ < kUnbrokenSamples;
  const Duration validity = plainly_light ? kLightValidity : kValidity;
  const bool expired = now - concluded_at_ > (newly_light_ ? kFirstLightValidity : validity);
  if (saturated_ && !unsure_ && (expired || !measured_saturated_)) doubt();
}

void LoadEstimator::doubt() {
  unsure_ = true;
  exclusive_ = exclusive_busy_ = {};
}

void LoadEstimator::conclude(Time now, double duty_cycle) {
  newly_light_ = duty_cycle < kDense && (duty_cycle_ >= kDense || !measured_saturated_);
  concluded_at_ = now;
  duty_cycle_ = duty_cycle;
  unsure_ = false;
  measured_saturated_ = saturated_;
  exclusive_ = exclusive_busy_ = {};
}

}  // namespace gpuslice::sched
