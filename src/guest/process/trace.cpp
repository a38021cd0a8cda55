#include "guest/trace.h"

#include "guest/process/slice_paths.h"

namespace gpuslice::guest {
namespace {

constinit std::atomic<TraceRing*> opened{nullptr};

TraceRing* open_ring() {
  for (const SliceDir& dir : slice_paths() != nullptr ? slice_paths()->dir.lineage() : std::vector<SliceDir>{}) {
    if (auto ring = TraceRing::open(dir.trace())) return opened = new TraceRing(std::move(*ring));
  }
  return nullptr;
}

/// So that the trace is whole by the time that the command has ended.
[[gnu::destructor]] void on_exit() {
  if (const TraceRing* ring = opened) ring->await_collector(500ms);
}

}  // namespace
}  // namespace gpuslice::guest

gpuslice::TraceRing* gpuslice_trace_1() noexcept {
  using namespace gpuslice;
  static TraceRing* const ring = guest::guarded<TraceRing*>(nullptr, guest::open_ring);
  return ring;
}
