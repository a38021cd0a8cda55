// Results as one page that needs no other file, and no script.
#include <algorithm>
#include <cmath>
#include <map>

#include "cli/bench/results.h"
#include "cli/topology.h"

namespace gpuslice::cli {
namespace {

using measure::Operation;
using measure::Point;
using measure::Result;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>gpuslice bench</title>
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 760px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: .5em 0; font-variant-numeric: tabular-nums }
th, td { padding: .15em 1em .15em 0; text-align: left; border-bottom: 1px solid #8884; white-space: nowrap }
th { font-size: 80% }
svg { width: 100%; font-size: 13px; fill: currentColor }
line { stroke: #8884 }
summary { cursor: pointer }
summary svg { width: 28px; height: 10px; margin-right: .4em }
</style>
<h1>gpuslice bench</h1>
)";

/// Okabe and Ito's palette, which is safe for colour-blind readers.
constexpr std::array kColours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"};
constexpr std::array kDashes{"none", "7 4", "2 3"};
constexpr std::array kHeadings{"Copies one way", "Copies both ways", "Reads", "Writes", "Queues"};

constexpr double kLeft = 60;
constexpr double kRight = 720;
constexpr double kTop = 30;
constexpr double kBottom = 290;

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : printable(text)) {
    safe += c == '<' || c == '>' || c == '&' || c == '"' ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

std::string table(const std::vector<Row>& rows) {
  std::string html = "<table>";
  for (const Row& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row)
      html += fmt::format("<{0}>{1}</{0}>", &row == rows.data() ? "th" : "td", escaped(cell));
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

/// log2, which in glibc has a version newer than 2.28.
double power_of(size_t size) { return static_cast<double>(std::log2(static_cast<long double>(size))); }

std::string stroke(size_t series) {
  return fmt::format(R"(fill="none" stroke-width="2" stroke="{}" stroke-dasharray="{}")",
                     kColours.at(series % kColours.size()), kDashes.at(series / kColours.size() % kDashes.size()));
}

/// Sizes are on a logarithmic scale, and values on a linear one from zero.
class Plot {
 public:
  Plot(const std::vector<const Result*>& results, bool latency)
      : results_(results), latency_(latency), operation_(results.front()->test.operation) {
    double highest = 1e-9;
    for (const Result* result : results) {
      for (const Point& point : result->points) {
        first_ = std::min(first_, std::floor(power_of(point.size)));
        last_ = std::max(last_, std::ceil(power_of(point.size)));
        highest = std::max(highest, shown(*result, point, latency).median);
      }
    }
    const double power = exp10(std::floor(std::log10(highest)));
    step_ = power * (highest > 5 * power ? 2 : highest > 2.5 * power ? 1 : 0.5);
    steps_ = static_cast<int>(std::ceil(highest / step_));
  }

  [[nodiscard]] std::string svg() const {
    std::string text = fmt::format(
        R"svg(<svg viewBox="0 0 760 320" role="img"><title>Medians against size</title><text x="{}" y="14">{} (median)</text>)svg",
        kLeft, unit_of(operation_, latency_));
    for (int i = 0; i <= steps_; ++i) {
      text += fmt::format(
          R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{0}" dx="-8" y="{2:.1f}" dy="4" text-anchor="end">{3:g}</text>)",
          kLeft, kRight, y(i * step_), i * step_);
    }
    constexpr int kMostLabels = 10;
    const auto stride = static_cast<int>(last_ - first_) / kMostLabels + 1;
    for (auto power = static_cast<int>(first_); power <= last_; power += stride) {
      const size_t size = size_t{1} << power;
      text += fmt::format(R"(<text x="{:.1f}" y="{}" dy="20" text-anchor="middle">{}</text>)", x(size), kBottom,
                          label(size));
    }
    for (size_t series = 0; series < results_.size(); ++series) text += line(series);
    return text + "</svg>\n";
  }

 private:
  [[nodiscard]] double x(size_t size) const {
    return std::lerp(kLeft, kRight, last_ > first_ ? (power_of(size) - first_) / (last_ - first_) : 0.5);
  }
  [[nodiscard]] double y(double value) const { return std::lerp(kBottom, kTop, value / (step_ * steps_)); }
  [[nodiscard]] std::string label(size_t size) const {
    return operation_ == Operation::kQueues ? std::to_string(size) : to_string(Bytes{size});
  }

  [[nodiscard]] std::string line(size_t series) const {
    const Result& result = *results_[series];
    std::string corners;
    std::string dots;
    for (const Point& point : result.points) {
      const double value = shown(result, point, latency_).median;
      corners += fmt::format("{:.1f},{:.1f} ", x(point.size), y(value));
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"><title>{}, {}: {} {}</title></circle>)",
                          x(point.size), y(value), kColours.at(series % kColours.size()), result.test.title(),
                          label(point.size), rounded(value), unit_of(operation_, latency_));
    }
    return fmt::format("<polyline points=\"{}\" {}/>{}\n", corners, stroke(series), dots);
  }

  const std::vector<const Result*>& results_;
  bool latency_;
  Operation operation_;
  /// Powers of two.
  double first_ = 64;
  double last_ = 0;
  double step_ = 1;
  int steps_ = 1;
};

}  // namespace

std::string results_html(const Results& results) {
  const bool latency = results.method.latency;
  std::map<Operation, std::vector<const Result*>> groups;
  for (const Result& result : results.all) groups[result.test.operation].push_back(&result);

  std::string html(kHead);
  if (results.slice) html += fmt::format("<p>Measured in slice {}.</p>\n", escaped(*results.slice));
  html += table(agent_rows(results.topology));
  for (const auto& [operation, group] : groups) {
    html += fmt::format("<h2>{}</h2>\n{}", kHeadings.at(static_cast<size_t>(operation)), Plot(group, latency).svg());
    for (size_t series = 0; series < group.size(); ++series) {
      const Result& result = *group[series];
      const bool wrong =
          std::ranges::any_of(result.points, [](const Point& point) { return point.wrong_offset.has_value(); });
      html += fmt::format(R"(<details{}><summary><svg><path d="M0 5h28" {}/></svg>{}</summary>{}</details>)",
                          wrong ? " open" : "", stroke(series), caption(result, latency),
                          table(point_rows(result, latency)));
    }
  }
  return html + "</html>\n";
}

}  // namespace gpuslice::cli
