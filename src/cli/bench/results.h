// The forms that the results of `bench` take.
#pragma once

#include "cli/report.h"
#include "measure/test.h"

namespace gpuslice::cli {

struct Results {
  const measure::Topology& topology;
  const measure::Method& method;
  std::vector<measure::Result> all;
  /// The slice that they were measured in, if any.
  std::optional<std::string> slice;
};

/// A result's title with its API, its unit and what timed it.
std::string caption(const measure::Result& result, bool latency);
/// The first row is the heading.
std::vector<Row> point_rows(const measure::Result& result, bool latency);
/// The statistics that people are shown: GB/s, or else times.
measure::Summary shown(const measure::Result& result, const measure::Point& point, bool latency);
std::string_view unit_of(measure::Operation operation, bool latency);
/// To three or four significant digits.
std::string rounded(double value);

// For people, in parts, so that each row shows as soon as it is measured.
void print_heading(const Results& results);
void print_last_point(const measure::Result& result, bool latency);
/// Of copies between all pairs.
void print_matrices(const Results& results);

void print_results_json(const Results& results);
void print_results_csv(const Results& results);
std::string results_html(const Results& results);

/// The version of the JSON, which a later run reads as its baseline.
constexpr int kResultsFormat = 1;

}  // namespace gpuslice::cli
