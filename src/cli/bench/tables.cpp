// Results for people to read.
#include <algorithm>

#include "cli/bench/results.h"
#include "cli/topology.h"

namespace gpuslice::cli {
namespace {

using measure::Operation;
using measure::Point;
using measure::Result;

/// Of each pair's largest size, which is smaller where a pool is.
void print_matrix(const Results& results, Operation operation) {
  const size_t count = results.topology.agents().size();
  const bool latency = results.method.latency;
  std::vector<Row> rows(count + 1, Row(count + 1, "-"));
  rows[0][0] = "FROM\\TO";
  for (size_t pool = 0; pool < count; ++pool) rows[0][pool + 1] = rows[pool + 1][0] = std::to_string(pool);
  bool any = false;
  for (const Result& result : results.all) {
    if (result.test.operation != operation) continue;
    any = true;
    const std::string median = rounded(shown(result, result.points.back(), latency).median);
    rows[result.test.from + 1][result.test.to + 1] = median;
    if (operation == Operation::kBothWays) rows[result.test.to + 1][result.test.from + 1] = median;
  }
  if (!any) return;
  print_text(fmt::format("\nCopies {} between pools: median {} at the largest size\n",
                         operation == Operation::kCopy ? "one way" : "both ways", unit_of(operation, latency)));
  print_table(rows);
}

std::string title(const Result& result) {
  std::string text = result.test.title();
  text.front() = static_cast<char>(std::toupper(text.front()));
  return result.api ? fmt::format("{} through {}", text, to_string(*result.api)) : text;
}

/// What only the whole of a test shows.
std::string finding(const Result& result) {
  if (result.test.operation == Operation::kQueues) return fmt::format(": {} ran at once", concurrent_queues(result));
  const auto balanced = result.points.back().balanced_rate;
  return balanced ? fmt::format(": {} with the directions balanced", rounded(*balanced)) : "";
}

std::string_view timer(const Result& result) {
  const auto on_device = std::ranges::count_if(result.points, &Point::on_device);
  return on_device == 0 ? "host" : on_device == std::ssize(result.points) ? "device" : "device or the host";
}

}  // namespace

std::string rounded(double value) { return fmt::format("{:.{}f}", value, value < 1 ? 4 : value < 100 ? 2 : 1); }

std::string_view unit_of(Operation operation, bool latency) {
  return operation == Operation::kQueues ? "ms" : latency ? "us" : "GB/s";
}

measure::Summary shown(const Result& result, const Point& point, bool latency) {
  const bool of_queues = result.test.operation == Operation::kQueues;
  if (!of_queues && !latency) return point.rate;
  const double factor = of_queues ? 1e3 : 1e6;
  const measure::Summary& s = point.seconds;
  return {s.median * factor, s.mean * factor, s.deviation * factor, s.least * factor, s.most * factor};
}

std::string caption(const Result& result, bool latency) {
  return fmt::format("{}{} ({}, timed by the {})", title(result), finding(result),
                     unit_of(result.test.operation, latency), timer(result));
}

std::vector<Row> point_rows(const Result& result, bool latency) {
  const bool of_queues = result.test.operation == Operation::kQueues;
  std::vector<Row> rows{{of_queues ? "QUEUES" : "SIZE", "MEDIAN", "MEAN", "STDDEV", "BEST", "SAMPLES"}};
  for (const Point& point : result.points) {
    const measure::Summary values = shown(result, point, latency);
    rows.push_back({of_queues ? std::to_string(point.size) : to_string(Bytes{point.size}), rounded(values.median),
                    rounded(values.mean), rounded(values.deviation),
                    rounded(of_queues || latency ? values.least : values.most), std::to_string(point.samples)});
    if (!point.verified) continue;
    rows.front().resize(rows.back().size() + 1, "DATA");
    rows.back().push_back(point.wrong_offset ? fmt::format("wrong at offset {}", *point.wrong_offset) : "verified");
  }
  return rows;
}

void print_heading(const Results& results) {
  if (results.slice) print_text(fmt::format("In slice {}\n", *results.slice));
  print_table(agent_rows(results.topology));
}

void print_last_point(const Result& result, bool latency) {
  const auto print_row = [](const Row& row) {
    print_text(fmt::format("{:<9}  {}\n", fmt::join(std::span(row).first(row.size() - 1), "  "), row.back()));
  };
  const std::vector<Row> rows = point_rows(result, latency);
  if (result.points.size() == 1) {
    print_text(fmt::format("\n{} ({})\n", title(result), unit_of(result.test.operation, latency)));
    print_row(rows.front());
  }
  print_row(rows.back());
  if (result.points.size() == result.test.sizes.size())
    print_text(fmt::format("Timed by the {}{}\n", timer(result), finding(result)));
}

void print_matrices(const Results& results) {
  print_matrix(results, Operation::kCopy);
  print_matrix(results, Operation::kBothWays);
}

}  // namespace gpuslice::cli
