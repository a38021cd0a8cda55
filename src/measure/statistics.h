#pragma once

#include <functional>
#include <span>
#include <vector>

namespace gpuslice::measure {

struct Summary {
  double median = 0;
  double mean = 0;
  /// Of the samples themselves, so that of one sample is zero.
  double deviation = 0;
  double least = 0;
  double most = 0;
};

/// Throws if there are none.
Summary summarize(std::vector<double> samples);

/// From the times of the same work over 1, 2, 4, ... queues: the most that were at most 10% slower than ideal.
size_t concurrent_queues(std::span<const double> times);

/// The best total rate of two directions, when one of them may carry as little as half of what the other does.
/// `rate` measures it, given the part of the full size that each carries.
double balanced_rate(const std::function<double(double there, double back)>& rate);

}  // namespace gpuslice::measure
