// AMD's devices, through the HSA runtime. It has no compiler, so there are no kernels here.
#include <algorithm>
#include <bit>
#include <cstring>

#include "devices/hsa/census.h"
#include "measure/route.h"
#include "measure/routes/release.h"

namespace gpuslice::measure {
namespace {

using devices::HsaAgent;

const devices::Library& runtime() {
  static const devices::Library library = [] {
    const devices::Library opened = devices::open_hsa();
    if (!opened || !devices::start_hsa(opened)) throw Error("cannot start the HSA runtime, {}", devices::kHsaLibrary);
    return opened;
  }();
  return library;
}

const devices::HsaCalls& calls() {
  static const auto all = devices::HsaCalls::of(runtime());
  return all;
}

void check(hsa_status_t status, std::string_view doing) { calls().check(status, doing); }

#define HSA(name) GPUSLICE_ENTRY(runtime(), hsa_##name)

std::string_view kind_of(hsa_amd_link_info_type_t type) {
  constexpr std::array kKinds{"hypertransport", "qpi", "pcie", "infiniband", "xgmi"};
  return type < kKinds.size() ? kKinds[type] : "";
}

template <class T>
T ask(const HsaAgent& agent, const HsaAgent& owner, hsa_amd_agent_memory_pool_info_t attribute, T value = {}) {
  check(HSA(amd_agent_memory_pool_get_info)(agent.handle, owner.pools.front(), attribute, &value), "describe a link");
  return value;
}

struct HsaBuffer;

/// One copy under way.
class Copy {
 public:
  Copy(hsa_signal_t done, const HsaBuffer& to, size_t to_offset, const HsaBuffer& from, size_t from_offset,
       size_t size);

  void wait() const {
    hsa_signal_value_t left = 1;
    while (left > 0)
      left = HSA(signal_wait_scacquire)(done_, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, HSA_WAIT_STATE_ACTIVE);
    if (left < 0) throw Error("the HSA runtime failed to finish a copy");
  }

  [[nodiscard]] hsa_amd_profiling_async_copy_time_t time() const {
    hsa_amd_profiling_async_copy_time_t ticks{};
    check(HSA(amd_profiling_get_async_copy_time)(done_, &ticks), "time a copy");
    return ticks;
  }

 private:
  hsa_signal_t done_;
};

hsa_signal_t new_signal(Release& release) {
  hsa_signal_t signal{};
  check(HSA(signal_create)(1, 0, nullptr, &signal), "create a signal");
  release.later(HSA(signal_destroy), signal);
  return signal;
}

struct HsaBuffer final : Buffer {
  HsaBuffer(const HsaAgent& its_host, const HsaAgent& its_owner, const HsaAgent& user, size_t size)
      : host(its_host), owner(its_owner) {
    void* memory = nullptr;
    const hsa_status_t status = HSA(amd_memory_pool_allocate)(owner.pools.front(), size, 0, &memory);
    try {
      check(status, "allocate a buffer");
    } catch (const Error& error) {
      if (status == HSA_STATUS_ERROR_OUT_OF_RESOURCES) throw OutOfMemory("{}", error.what());
      throw;
    }
    release.later(HSA(amd_memory_pool_free), memory);
    if (&user != &owner) check(HSA(amd_agents_allow_access)(1, &user.handle, nullptr, memory), "share a buffer");
    address = static_cast<char*>(memory);
  }

  void put(size_t offset, std::span<const std::byte> bytes) override {
    if (&owner == &host) return void(std::memcpy(address + offset, bytes.data(), bytes.size()));
    HsaBuffer stage(host, host, owner, bytes.size());
    stage.put(0, bytes);
    Copy(new_signal(stage.release), *this, offset, stage, 0, bytes.size()).wait();
  }

  void get(size_t offset, std::span<std::byte> bytes) override {
    if (&owner == &host) return void(std::memcpy(bytes.data(), address + offset, bytes.size()));
    HsaBuffer stage(host, host, owner, bytes.size());
    Copy(new_signal(stage.release), stage, 0, *this, offset, bytes.size()).wait();
    stage.get(0, bytes);
  }

  const HsaAgent& host;
  const HsaAgent& owner;
  char* address = nullptr;
  Release release;
};

Copy::Copy(hsa_signal_t done, const HsaBuffer& to, size_t to_offset, const HsaBuffer& from, size_t from_offset,
           size_t size)
    : done_(done) {
  HSA(signal_store_screlease)(done, 1);
  check(HSA(amd_memory_async_copy)(to.address + to_offset, to.owner.handle, from.address + from_offset,
                                   from.owner.handle, size, 0, nullptr, done),
        "start a copy");
}

class HsaRoute final : public Route {
 public:
  HsaRoute() {
    for (const HsaAgent& agent : devices::hsa_census(calls())) {
      (agent.device.cpu != 0 ? hosts_ : gpus_).push_back(agent);
      if (agent.device.cpu == 0) devices_.push_back({agent.device, agent.by_place, agent.stated, agent.pci});
    }
    check(HSA(amd_profiling_async_copy_enable)(true), "turn on the timing of copies");
    check(HSA(system_get_info)(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &hertz_), "describe its clock");
  }

  [[nodiscard]] Link link(Place device, Place pool) const override {
    constexpr size_t kMaxHops = 16;
    const HsaAgent& from = at(device);
    const auto hops = ask<uint32_t>(from, at(pool), HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS);
    if (hops == 0 || hops > kMaxHops) return {};
    const auto path = ask<std::array<hsa_amd_memory_pool_link_info_t, kMaxHops>>(
        from, at(pool), HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO);
    Link link{Access::kDirect, kind_of(path.front().link_type), 0};
    for (const auto& hop : std::span(path).first(hops)) *link.numa_distance += static_cast<int>(hop.numa_distance);
    return link;
  }

  Room room(Place device) override {
    return {devices::free_memory(calls(), at(device)),
            {calls().ask<size_t>(at(device).pools.front(), HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE)}};
  }

  std::unique_ptr<Buffer> allocate(Place pool, Place user, size_t size) override {
    return std::make_unique<HsaBuffer>(at(kHost), at(pool), at(user), size);
  }

  std::optional<Duration> run(std::span<const Job> jobs, size_t repeats) override {
    while (signals_.size() < jobs.size()) signals_.push_back(new_signal(release_));
    uint64_t ticks = 0;
    for (size_t i = 0; i < repeats; ++i) {
      std::vector<Copy> copies;
      for (const Job& job : jobs)
        copies.emplace_back(signals_[copies.size()], *static_cast<HsaBuffer*>(job.to), 0,
                            *static_cast<HsaBuffer*>(job.from), 0, job.size);
      hsa_amd_profiling_async_copy_time_t whole{UINT64_MAX, 0};
      for (const Copy& copy : copies) copy.wait();
      for (const Copy& copy : copies)
        whole = {std::min(whole.start, copy.time().start), std::max(whole.end, copy.time().end)};
      ticks += whole.end - whole.start;
    }
    return scale(1s, static_cast<double>(ticks) / static_cast<double>(hertz_));
  }

 private:
  [[nodiscard]] const HsaAgent& at(Place place) const { return place == kHost ? hosts_.at(0) : gpus_.at(place); }

  std::vector<HsaAgent> hosts_;
  std::vector<HsaAgent> gpus_;
  uint64_t hertz_ = 0;
  std::vector<hsa_signal_t> signals_;
  Release release_;
};

}  // namespace

std::unique_ptr<Route> hsa_route() { return std::make_unique<HsaRoute>(); }

Fraction hsa_queue_share(const Device& device) {
  const std::vector<HsaAgent> agents = devices::hsa_census(calls());
  const auto agent = std::ranges::find_if(agents, [&](const HsaAgent& each) {
    return Sighting{each.device, each.by_place}.is(device);
  });
  if (agent == agents.end()) throw Error("the HSA runtime does not show {}", device.id());
  hsa_queue_t* queue = nullptr;
  const auto size = calls().ask<uint32_t>(agent->handle, HSA_AGENT_INFO_QUEUE_MIN_SIZE, "size a queue");
  check(HSA(queue_create)(agent->handle, size, HSA_QUEUE_TYPE_MULTI, nullptr, nullptr, 0, 0, &queue), "create a queue");
  Release release;
  release.later(HSA(queue_destroy), queue);
  const uint32_t units = agent->device.units;
  std::vector<uint32_t> mask((units + 31) / 32);
  check(HSA(amd_queue_cu_get_mask)(queue, static_cast<uint32_t>(mask.size()) * 32, mask.data()), "read a queue's mask");
  uint32_t allowed = 0;
  for (const uint32_t word : mask) allowed += std::popcount(word);
  return {std::min(allowed, units) * Fraction::kOne / units};
}

}  // namespace gpuslice::measure
