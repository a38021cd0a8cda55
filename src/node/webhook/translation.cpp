#include "node/webhook/translation.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice::node::webhook {
namespace {

constexpr std::array kSchedulers{"hami-scheduler", "kai-scheduler", "volcano"};
/// Kubernetes's limit.
constexpr size_t kMostAlternatives = 8;

Json request_for(const Ask& ask, std::vector<std::string> selectors, std::optional<Bytes> memory) {
  Json request{{"deviceClassName", "gpuslice"}};
  if (memory) request["capacity"]["requests"]["memory"] = std::to_string(memory->count);
  if (ask.cap != 0) request["capacity"]["requests"]["compute"] = fmt::format("{:.2f}", ask.cap);
  for (std::string& selector : selectors)
    request["selectors"].push_back({{"cel", {{"expression", std::move(selector)}}}});
  return request;
}

/// A part of a device is a different amount on each size of device, so there is an alternative for each.
Json alternatives(const Ask& ask, const Choice& choice, const Sizes& sizes) {
  if (sizes.empty())
    throw Error("{}: no node has published a GPU, so its size is unknown; run gpuslice in mode dra, or ask in MiB",
                ask.source);
  if (sizes.size() > kMostAlternatives) {
    throw Error("{}: the cluster has {} sizes of GPU, and a claim can choose among {}; ask in MiB", ask.source,
                sizes.size(), kMostAlternatives);
  }
  Json all = Json::array();
  for (const auto& [size, most] : sizes) {
    std::vector<std::string> selectors = choice.selectors;
    selectors.push_back(
        fmt::format(R"(device.capacity["gpuslice"].memory.compareTo(quantity("{}")) == 0)", size.count));
    const Bytes part{std::max(std::get<Fraction>(*ask.memory).of(size).count / kMiB, uint64_t{1}) * kMiB};
    all.push_back(request_for(ask, selectors, std::min(part, most)));
    all.back()["name"] = fmt::format("of-{}", size.count / kMiB);
  }
  return all;
}

Json claim_for(const Ask& ask, const Choice& choice, const Sizes& sizes) {
  Json request;
  if (ask.memory && std::holds_alternative<Fraction>(*ask.memory)) {
    request["firstAvailable"] = alternatives(ask, choice, sizes);
  } else {
    const std::optional<Bytes> memory = ask.memory ? std::optional(std::get<Bytes>(*ask.memory)) : std::nullopt;
    Bytes largest;
    for (const auto& [size, most] : sizes) largest = std::max(largest, most);
    if (!sizes.empty() && memory > largest)
      throw Error("{}: the cluster's largest GPU has {} MiB", ask.source, largest.count / kMiB);
    request["exactly"] = request_for(ask, choice.selectors, memory);
  }
  // Not one request with a count, which crashes the scheduler of Kubernetes 1.34.3 on devices that can be shared.
  Json devices;
  for (uint32_t i = 0; i < ask.count; ++i) {
    request["name"] = fmt::format("gpu-{}", i);
    devices["requests"].push_back(request);
  }
  if (ask.count > 1) devices["constraints"].push_back({{"distinctAttribute", "gpuslice/uuid"}});
  if (ask.count > 1 && choice.one_numa_node)
    devices["constraints"].push_back({{"matchAttribute", "gpuslice/numaNode"}});
  if (ask.priority)
    devices["config"].push_back(
        {{"opaque", {{"driver", "gpuslice"}, {"parameters", {{"priority", to_string(*ask.priority)}}}}}});
  return {{"devices", devices}};
}

/// It ends before the pod's other containers start.
bool runs_first(const Json& pod, const Ask& ask) {
  return ask.container.parent_pointer().back() == "initContainers" &&
         pod.at(ask.container).value("restartPolicy", "") != "Always";
}

}  // namespace

std::vector<Json> translate(Json& pod, const Sizes* sizes, const std::vector<std::string>& kept_schedulers) {
  if (pod.value("/metadata/labels/hami.io~1webhook"_json_pointer, "") == "ignore") return {};
  const std::string scheduler = pod.value("/spec/schedulerName"_json_pointer, "");
  if (std::ranges::count(kSchedulers, scheduler) != 0 && std::ranges::count(kept_schedulers, scheduler) == 0)
    pod["spec"]["schedulerName"] = "default-scheduler";
  std::vector<Ask> asks = take_asks(pod);
  if (asks.empty()) return {};
  const Choice choice = read_choice(pod);
  if (sizes == nullptr) return {};

  // A pod has all of its claims for all of its life. So an init container takes another's, if that is the same.
  std::ranges::stable_sort(asks, {}, [&](const Ask& ask) { return runs_first(pod, ask); });
  std::map<std::string, std::pair<Json, std::string>> made;
  for (const Ask& ask : asks) {
    const Json spec = claim_for(ask, choice, *sizes);
    const std::string name = fmt::format("gpuslice-{:016x}", stable_hash(spec.dump()));
    Json& claims = pod["spec"]["resourceClaims"];
    if (!runs_first(pod, ask) || !made.contains(name)) {
      made[name] = {{{"apiVersion", "resource.k8s.io/v1"},
                     {"kind", "ResourceClaimTemplate"},
                     {"metadata", {{"name", name}, {"labels", {{"app.kubernetes.io/managed-by", "gpuslice"}}}}},
                     {"spec", {{"spec", spec}}}},
                    fmt::format("gpuslice-{}", claims.size())};
      claims.push_back({{"name", made[name].second}, {"resourceClaimTemplateName", name}});
    }
    pod[ask.container]["resources"]["claims"].push_back({{"name", made[name].second}});
  }
  std::vector<Json> templates;
  templates.reserve(made.size());
  for (auto& [name, each] : made) templates.push_back(std::move(each.first));
  return templates;
}

}  // namespace gpuslice::node::webhook
