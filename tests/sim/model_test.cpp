// The model with no policy, against what an H100 and an H200 did with no gpuslice.
#include "scenarios.h"

namespace gpuslice::sim {
namespace {

constexpr double kTolerance = 0.15;

TEST(Model, ServersBesideTrainingWhoseTimeSliceIsChanged) {
  const std::map<Duration, std::array<Service, 4>> measured{
      {2048us, {{{1.29, 1.50, 76}, {2.60, 2.65, 69}, {2.05, 2.75, 85}, {2.66, 2.73, 71}}}},
      {1000us, {{{1.10, 1.28, 64}, {1.91, 1.92, 62}, {1.65, 2.03, 83}, {1.94, 1.98, 64}}}},
      {500us, {{{1.14, 1.32, 49}, {1.57, 1.57, 56}, {1.48, 1.67, 83}, {1.60, 1.65, 58}}}},
      {250us, {{{1.02, 1.22, 32}, {1.40, 1.40, 53}, {1.32, 1.46, 83}, {1.42, 1.46, 56}}}},
      {125us, {{{1.06, 1.18, 17}, {1.31, 1.31, 52}, {1.33, 1.41, 82}, {1.34, 1.36, 53}}}}};
  for (const auto& [length, row] : measured) {
    for (size_t i = 0; i < kPairs.size(); ++i) {
      SCOPED_TRACE(std::to_string(length / 1us) + " us, pair " + std::to_string(i));
      const Service got = serve({bare(kPairs[i].first), bare(kPairs[i].second, length)});
      EXPECT_NEAR(got.mean / row[i].mean, 1, kTolerance);
      // An eager server's tail is mostly its host's noise, of which the model has little.
      EXPECT_NEAR(got.p99 / row[i].p99, 1, i == 0 ? 0.2 : kTolerance);
      EXPECT_NEAR(got.keeps / row[i].keeps, 1, kTolerance);
    }
  }
}

TEST(Model, TwoTrainingJobs) {
  const std::map<std::pair<Duration, Duration>, std::pair<double, double>> measured{{{2048us, 2048us}, {50.5, 49.0}},
                                                                                    {{6144us, 2048us}, {75.9, 26.1}},
                                                                                    {{30ms, 10ms}, {78.7, 26.1}},
                                                                                    {{2048us, 250us}, {80.5, 8.9}},
                                                                                    {{16ms, 250us}, {97.6, 2.7}}};
  // Its host takes a while to start each step, and the other job has the device meanwhile.
  Job training = kTransformerTraining;
  training.think = 1400us;
  const double alone = measure({bare(training)})[0].share / 100;
  for (const auto& [lengths, shares] : measured) {
    SCOPED_TRACE(lengths.first / 1us);
    const Result got = measure({bare(training, lengths.first), bare(training, lengths.second)});
    EXPECT_NEAR(got[0].share / alone / shares.first, 1, kTolerance);
    EXPECT_NEAR(got[1].share / alone / shares.second, 1, kTolerance);
  }
}

}  // namespace
}  // namespace gpuslice::sim
