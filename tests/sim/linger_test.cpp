// Keeping the device between one launch's end and the next.
#include "scenarios.h"

namespace gpuslice::sim {
namespace {

TEST(Linger, ADecoderWaitsOnlyForItsFirstToken) {
  for (const Job& training : {kImageTraining, kTransformerTraining}) {
    const Service got = serve({{kGraphDecoder, kHigh}, {training}});
    EXPECT_LT(got.mean, 1.02);
    EXPECT_LT(got.p99, 1.25);
    EXPECT_GT(got.keeps, 56);
  }
}

TEST(Linger, LeavesAStreamThatSharesAChannelWithTheProgram) {
  const Service unshared = serve({{kGraphDecoder, kHigh}, {kImageTraining}});
  for (size_t stream = 0; stream < sched::kLingerStreams; ++stream) {
    const Service got = serve({{.job = kGraphDecoder, .priority = kHigh, .shared_stream = stream}, {kImageTraining}});
    EXPECT_NEAR(got.mean, unshared.mean, 0.001);
  }
}

TEST(Linger, StopsWhileTheProgramComesBackTooLate) {
  Simulation simulation({{kImageServer, kHigh}, {kImageTraining}});
  const Outcome pausing = simulation.measure(4s)[0];
  EXPECT_LT(pausing.lingers, 4 * pausing.steps_per_s / 100);
  simulation[0].job = kGraphDecoder;
  const Outcome decoding = simulation.measure(4s)[0];
  EXPECT_GT(decoding.lingers, 4 * decoding.steps_per_s * 0.9);
}

TEST(Linger, IsOnlyForAnUncappedProcessThatPausesAboveLowerOnesAtWork) {
  const Spec decoder{kGraphDecoder, kHigh};
  EXPECT_EQ(measure({decoder, {kImageTraining, kHigh}, {kImageTraining}})[0].lingers, 0);
  EXPECT_EQ(measure({{kRestlessServer, kHigh}, {kImageTraining}})[0].lingers, 0);
  EXPECT_EQ(measure({{.job = kGraphDecoder, .priority = kHigh, .cap = 0.9}, {kImageTraining}})[0].lingers, 0);
  Simulation simulation({decoder, {kImageTraining}});
  simulation.run(1s);
  simulation[1].state = Spec::kIdle;
  EXPECT_EQ(simulation.measure()[0].lingers, 0);
}

TEST(Linger, GivesWayToAMinimumBeforeTheServerMustBeHeld) {
  const Job decoder{1, 1390us, 10us, 20us, 60, 60ms, 90ms};
  EXPECT_LT(serve({{decoder, kHigh}, {kImageTraining, kLow, 100, 0.4}}).p99, 3);
}

}  // namespace
}  // namespace gpuslice::sim
