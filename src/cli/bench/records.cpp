// Results for programs to read: JSON and CSV, with the same fields.
#include <nlohmann/json.hpp>

#include "cli/bench/results.h"
#include "cli/topology.h"

namespace gpuslice::cli {
namespace {

Json record(const measure::Result& result, const measure::Point& point, bool latency) {
  const bool of_queues = result.test.operation == measure::Operation::kQueues;
  const auto only_if = [](bool applies, auto value) { return applies ? Json(value) : Json(); };
  return {{"operation", to_string(result.test.operation)},
          {"from", result.test.from},
          {"to", result.test.to},
          {"api", result.api ? to_string(*result.api) : "host"},
          {"size_bytes", only_if(!of_queues, point.size)},
          {"queues", only_if(of_queues, point.size)},
          {"concurrent_queues", only_if(of_queues, concurrent_queues(result))},
          {"latency", latency},
          {"timer", point.on_device ? "device" : "host"},
          {"samples", point.samples},
          {"median_seconds", point.seconds.median},
          {"mean_seconds", point.seconds.mean},
          {"stddev_seconds", point.seconds.deviation},
          {"best_seconds", point.seconds.least},
          {"median_gb_per_s", only_if(!of_queues, point.rate.median)},
          {"mean_gb_per_s", only_if(!of_queues, point.rate.mean)},
          {"stddev_gb_per_s", only_if(!of_queues, point.rate.deviation)},
          {"best_gb_per_s", only_if(!of_queues, point.rate.most)},
          {"verified", only_if(point.verified, !point.wrong_offset)},
          {"wrong_offset", only_if(point.wrong_offset.has_value(), point.wrong_offset.value_or(0))},
          {"balanced_gb_per_s", only_if(point.balanced_rate.has_value(), point.balanced_rate.value_or(0))}};
}

Json records(const Results& results) {
  Json list = Json::array();
  for (const measure::Result& result : results.all) {
    for (const measure::Point& point : result.points) list.push_back(record(result, point, results.method.latency));
  }
  return list;
}

}  // namespace

void print_results_json(const Results& results) {
  print_json({{"format", kResultsFormat},
              {"slice", results.slice ? Json(*results.slice) : Json()},
              {"agents", agents_json(results.topology)},
              {"results", records(results)}});
}

// Every field is a number or a word of ours, so none needs quoting.
void print_results_csv(const Results& results) {
  std::string text;
  for (const Json& each : records(results)) {
    Row names;
    Row values;
    for (const auto& [name, value] : each.items()) {
      names.push_back(name);
      values.push_back(value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump());
    }
    if (text.empty()) text = fmt::format("{}\n", fmt::join(names, ","));
    text += fmt::format("{}\n", fmt::join(values, ","));
  }
  print_text(text);
}

}  // namespace gpuslice::cli
