#include "node/claims.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "node/quantity.h"
#include "sched/masks.h"

namespace gpuslice::node {
namespace {

std::string device_name(const Card& card) { return lower(card.id); }

std::optional<double> consumed(const Json& result, const std::string& capacity) {
  const Json all = result.value("consumedCapacity", Json::object());
  for (const std::string& name : {capacity, fmt::format("{}/{}", kDriverName, capacity)}) {
    if (all.contains(name)) return parse_quantity(all[name].get<std::string>());
  }
  return std::nullopt;
}

void apply_parameters(const Json& parameters, Grant& grant) {
  if (!parameters.is_object()) throw Error("the parameters must be a map of weight, priority and swap");
  for (const auto& [key, value] : parameters.items()) {
    const std::string name = lower(trim(key));
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    try {
      if (name == "weight") {
        grant.weight = parse_count(text, kMaxWeight);
      } else if (name == "priority") {
        grant.priority = parse_priority(text);
      } else if (name == "swap") {
        grant.swap = parse_switch(text);
      } else if (name != "apiversion" && name != "kind") {
        throw Error("there is no such parameter; there are weight, priority and swap");
      }
    } catch (const Error& error) {
      throw Error("parameter {} '{}': {}", printable(key.substr(0, 80)), printable(text.substr(0, 80)), error.what());
    }
  }
}

void add_result(const Options& options, const Fleet& fleet, const Json& result, Grant& grant) {
  const std::string name = result.at("device");
  const auto card = std::find_if(fleet.cards().begin(), fleet.cards().end(),
                                 [&](const Card& each) { return device_name(each) == name; });
  if (card == fleet.cards().end() || card->mig || result.at("pool") != pool_name(options, *card))
    throw Error("this node has no device called '{}'", printable(name));
  const Bytes total = card->device.total;
  const Bytes limit{
      static_cast<uint64_t>(consumed(result, "memory").value_or(std::min(total, fleet.advertised(*card)).count))};
  const double percent = consumed(result, "compute").value_or(0);
  const auto cap =
      static_cast<uint32_t>(percent > 0 ? std::clamp(percent, 0.01, 100.0) * Fraction::kOne / 100 : Fraction::kOne);
  auto part = std::find_if(grant.parts.begin(), grant.parts.end(),
                           [&](const Grant::Part& each) { return each.card == &*card; });
  if (part == grant.parts.end()) part = grant.parts.insert(part, {&*card, {}, {0}});
  part->limit = std::min(part->limit + limit, total);
  part->cap.millionths = std::min(part->cap.millionths + cap, Fraction::kOne);
  const double minimum = std::clamp(consumed(result, "minCompute").value_or(0), 0.0, 100.0);
  part->minimum.millionths += static_cast<uint32_t>(minimum * Fraction::kOne / 100);
}

}  // namespace

std::string pool_name(const Options& options, const Card& card) {
  return fmt::format(
      "{}-{}", device_name(card),
      options.node_name.size() <= 200 ? options.node_name : fmt::format("{:016x}", stable_hash(options.node_name)));
}

Json offer(const Options& options, const Fleet& fleet, const Card& card) {
  const auto mib = [](Bytes bytes) { return fmt::format("{}Mi", bytes.count / kMiB); };
  const uint32_t compute = std::max(1U, options.cores_scaling.millionths / (Fraction::kOne / 100));
  Json devices = Json::array();
  if (card.healthy) {
    const std::string most = mib(std::min(fleet.advertised(card), card.device.total));
    Json device{{"name", device_name(card)}, {"allowMultipleAllocations", true}};
    device["attributes"] = {{"uuid", {{"string", card.id}}},
                            {"model", {{"string", card.device.name().substr(0, 64)}}},
                            {"type", {{"string", card.device.cpu != 0 ? "cpu" : "gpu"}}},
                            {"canSwap", {{"bool", can_swap(card.device)}}}};
    if (card.numa) device["attributes"]["numaNode"] = {{"int", *card.numa}};
    device["capacity"]["memory"] = {
        {"value", mib(fleet.advertised(card))},
        {"requestPolicy", {{"default", most}, {"validRange", {{"min", "1Mi"}, {"max", most}}}}}};
    device["capacity"]["compute"] = {
        {"value", std::to_string(compute)},
        {"requestPolicy",
         {{"default", "0"}, {"validRange", {{"min", "0"}, {"max", std::to_string(std::min(compute, 100U))}}}}}};
    const std::string minimums = fmt::format("{:g}", kMostMinimums.percent());
    if (!is_masked(card.device)) {
      device["capacity"]["minCompute"] = {
          {"value", minimums},
          {"requestPolicy", {{"default", "0"}, {"validRange", {{"min", "0"}, {"max", minimums}}}}}};
    }
    devices.push_back(device);
  }
  return {{"driver", kDriverName},
          {"nodeName", options.node_name},
          {"pool", {{"name", pool_name(options, card)}, {"resourceSliceCount", 1}}},
          {"devices", devices}};
}

Json our_results(const Json& claim) {
  Json results = Json::array();
  for (const Json& result : claim.value("/status/allocation/devices/results"_json_pointer, Json::array())) {
    if (result.at("driver") == kDriverName) results.push_back(result);
  }
  return results;
}

Grant read_claim(const Options& options, const Fleet& fleet, const Json& claim) {
  Grant grant{.key = {claim.at("metadata").at("uid").get<std::string>()}};
  for (const Json& result : our_results(claim)) add_result(options, fleet, result, grant);
  if (grant.parts.empty()) throw Error("the claim has not been allocated a device of ours");
  // The class's parameters come first, so the claim's own override them.
  for (const Json& config : claim.value("/status/allocation/devices/config"_json_pointer, Json::array())) {
    if (config.value("/opaque/driver"_json_pointer, "") == kDriverName)
      apply_parameters(config["opaque"].at("parameters"), grant);
  }
  grant.swap |= options.oversubscribed();
  for (const Grant::Part& part : grant.parts) {
    if (grant.swap && (!can_swap(part.card->device) || part.card->handle == nullptr))
      throw Error("parameter swap: {} cannot swap: that needs CUDA and NVML", part.card->id);
    if (const auto problem = unenforceable(part.card->device, part.cap, part.minimum, grant.weight, grant.priority))
      throw Error("{}: {}", problem->setting, problem->cause);
  }
  return grant;
}

}  // namespace gpuslice::node
