#include "measure/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace gpuslice::measure {

Summary summarize(std::vector<double> samples) {
  if (samples.empty()) throw Error("there are no samples to summarize");
  std::ranges::sort(samples);
  const auto count = static_cast<double>(samples.size());
  const double median = std::midpoint(samples[(samples.size() - 1) / 2], samples[samples.size() / 2]);
  // From the median, so that equal samples leave no rounding error.
  double mean = median;
  for (const double sample : samples) mean += (sample - median) / count;
  double variance = 0;
  for (const double sample : samples) variance += (sample - mean) * (sample - mean) / count;
  return {median, mean, std::sqrt(variance), samples.front(), samples.back()};
}

size_t concurrent_queues(std::span<const double> times) {
  constexpr double kSlack = 1.1;
  size_t most = 1;
  for (size_t i = 0, queues = 1; i < times.size(); ++i, queues *= 2) {
    if (times[i] * static_cast<double>(queues) <= times.front() * kSlack) most = queues;
  }
  return most;
}

double balanced_rate(const std::function<double(double there, double back)>& rate) {
  const double even = rate(1, 1);
  double best = even;
  for (const bool less_there : {true, false}) {
    double last = even;
    for (int tenths = 9; tenths >= 5; --tenths) {
      const double next = less_there ? rate(tenths / 10.0, 1) : rate(1, tenths / 10.0);
      if (next <= last) break;
      last = next;
    }
    best = std::max(best, last);
  }
  return best;
}

}  // namespace gpuslice::measure
