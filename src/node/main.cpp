// gpuslice-node
#include <csignal>

#include "devices/inventory.h"
#include "node/metrics.h"

namespace gpuslice::node {
namespace {

constexpr timespec kTick{.tv_nsec = Duration(200ms).count()};
/// A kubelet that starts ends pods with init containers unless their devices are back when it admits them.
constexpr timespec kEagerTick{.tv_nsec = Duration(20ms).count()};
constexpr Duration kSlowTick = 1s;
constexpr Duration kStuckAfter = 60s;

/// Something that is tried again and again, and whose failure is logged only when it changes.
class Chore {
 public:
  template <class Body>
  void attempt(Body body) {
    try {
      body();
      failure_.clear();
    } catch (const std::exception& error) {
      if (std::exchange(failure_, error.what()) != failure_) say(failure_ + "; trying again");
    }
  }

 private:
  std::string failure_;
};

void serve(const Options& options) {
  const Registry registry(options.state_dir);
  sigset_t ending;
  sigemptyset(&ending);
  for (const int number : {SIGTERM, SIGINT}) sigaddset(&ending, number);
  pthread_sigmask(SIG_BLOCK, &ending, nullptr);
  (void)signal(SIGPIPE, SIG_IGN);

  Fleet fleet(options);
  if (fleet.cards().empty()) {
    const std::string_view problem = "found no GPU; with no GPU, --allow-cpu offers OpenCL CPU devices";
    if (options.fail_on_init_error) throw Error("{}, and --fail-on-init-error=false waits", problem);
    say(fmt::format("{}; offering nothing", problem));
  }
  PodSlices slices(options, fleet, registry);
  const Node node{options, fleet, slices};
  const std::unique_ptr<Service> service = options.mode == Mode::kDra ? serve_dra(node) : serve_device_plugin(node);
  std::atomic<Time> ticked_at{Clock::now()};
  const Monitoring monitoring(
      node, registry, [&] { return Clock::now() - ticked_at.load() < kStuckAfter; }, [&] { return service->ready(); });

  Chore tending;
  Chore reconciling;
  Chore checking;
  Time slow_at = kLongAgo;
  do {
    ticked_at = Clock::now();
    tending.attempt([&] { service->tend(); });
    if (Clock::now() - slow_at < kSlowTick) continue;
    slow_at = Clock::now();
    checking.attempt([&] { fleet.check_health(); });
    reconciling.attempt([&] { slices.reconcile(list_owners(options)); });
  } while (sigtimedwait(&ending, nullptr, service->ready() ? &kTick : &kEagerTick) < 0);
  say("stopping; running pods keep their slices");
}

}  // namespace
}  // namespace gpuslice::node

int main(int argc, char** argv) {
  constexpr int kFailed = 125;
  try {
    gpuslice::devices::answer_if_asked({argv, static_cast<size_t>(argc)});
    if (const auto options = gpuslice::node::read_options(argc, argv)) gpuslice::node::serve(*options);
    return 0;
  } catch (const std::exception& error) {
    gpuslice::say(error.what());
    return kFailed;
  }
}
