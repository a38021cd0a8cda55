// The HSA runtime's tool: writes calls.def into the runtime's tables.
#include "guest/hsa/handlers.h"
#include "guest/hsa/view.h"
#include "guest/trace.h"

namespace gpuslice::guest::hsa {
namespace {

/// A table's major version changes when its entries move.
constexpr uint32_t kNewestTable = 2;
/// Up to hsa_executable_iterate_program_symbols, and to hsa_amd_signal_create_v2.
constexpr size_t kKnownCoreEntries = 125;
constexpr size_t kKnownAmdEntries = 93;
constexpr size_t kEntriesSince56 = 55;

/// A table gives its size as its minor version.
size_t entries(const ApiTableVersion& version) { return (version.minor_id - sizeof version) / sizeof(void*); }

/// Null if the table has no entry of that index, as calls.def counts.
template <class Function>
Function** later_entry(AmdExtTable& table, size_t index) {
  const size_t count = entries(table.version);
  if (count < kEntriesSince56) index -= 2;
  if (index >= count) return nullptr;
  return reinterpret_cast<Function**>(reinterpret_cast<char*>(&table) + sizeof table.version) + index;
}

template <auto kHandler, auto& kBeneath>
struct Hook;

template <class... Args, hsa_status_t (*kHandler)(Args...), auto& kBeneath>
struct Hook<kHandler, kBeneath> {
  using Function = hsa_status_t(Args...);

  static void replace(Function*& entry, std::string_view call) {
    const bool traced = gpuslice_trace_1() != nullptr;
    name = call;
    real = std::exchange(entry, traced ? trace : kHandler);
    kBeneath = traced ? in_driver : real;
  }

  static hsa_status_t trace(Args... args) { return TracedCall(*gpuslice_trace_1(), name).returns(kHandler(args...)); }

  static hsa_status_t in_driver(Args... args) {
    const TracedCall::InDriver timed(name);
    return real(args...);
  }

  static inline constinit std::string_view name{};
  static inline constinit Function* real = nullptr;
};

bool start(CoreApiTable& core, AmdExtTable& amd) {
  // No GPU shows unless the rest succeeds.
  const auto iterate = std::exchange(core.hsa_iterate_agents_fn, [](auto, auto) { return HSA_STATUS_ERROR; });
  if (std::max(core.version.major_id, amd.version.major_id) > kNewestTable)
    throw Error("this HSA runtime is newer than gpuslice, so the slice's limits cannot be enforced; upgrade gpuslice");
  if ((entries(core.version) > kKnownCoreEntries || entries(amd.version) > kKnownAmdEntries) &&
      !slice().allow_unpaced()) {
    throw Error(
        "this HSA runtime has calls that gpuslice does not know, which may make queues, so the slice's cap cannot "
        "be enforced; upgrade gpuslice");
  }
  take_census({core.hsa_status_string_fn, iterate, core.hsa_agent_get_info_fn,
               amd.hsa_amd_agent_iterate_memory_pools_fn, amd.hsa_amd_memory_pool_get_info_fn});
  core.hsa_iterate_agents_fn = iterate;
#define CORE(name) Hook<name, next::name>::replace(core.hsa_##name##_fn, "hsa_" #name);
#define AMD(name) Hook<name, next::name>::replace(amd.hsa_amd_##name##_fn, "hsa_amd_" #name);
#define LATER(name, index) \
  if (auto* at = later_entry<decltype(name)>(amd, index)) Hook<name, next::name>::replace(*at, "hsa_amd_" #name);
#define ASKED(name, index) \
  if (auto* entry = later_entry<decltype(name)>(amd, index)) next::name = *entry;
#include "guest/hsa/calls.def"
  return slice().hsa_guarded = true;
}

}  // namespace
}  // namespace gpuslice::guest::hsa

GPUSLICE_EXPORT bool OnLoad(HsaApiTable* table, uint64_t /*version*/, uint64_t /*failures*/,
                            const char* const* /*failed*/) {
  using namespace gpuslice::guest;
  return guarded(false, [&] { return hsa::start(*table->core_, *table->amd_ext_); });
}

GPUSLICE_EXPORT void OnUnload() {
  using namespace gpuslice::guest;
  guarded(false, [] {
    hsa::forget_queues();
    hsa::forget_memory();
    return hsa::slice().hsa_guarded = false;
  });
}
