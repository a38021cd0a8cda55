// gpuslice bench
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "cli/bench/baseline.h"
#include "cli/bench/request.h"
#include "cli/bench/results.h"
#include "cli/topology.h"
#include "measure/runner.h"

namespace gpuslice::cli {
namespace {

constexpr Fraction kUsualTolerance{100'000};

/// One line on a terminal, which is gone afterwards.
class ProgressLine {
 public:
  ~ProgressLine() { show(""); }
  void show(const std::string& text) const {
    if (on_terminal_) (void)std::fprintf(stderr, "\r\033[K%s", text.c_str());
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
};

std::vector<measure::Result> run_with_progress(measure::Topology& topology, const std::vector<measure::Test>& tests,
                                               const measure::Method& method, bool for_people) {
  const ProgressLine line;
  const auto starting = [&](const measure::Test& test, size_t done, size_t all) {
    line.show(fmt::format("[{}/{}] {}", done + 1, all, test.title()));
  };
  const auto measured = [&](const measure::Result& result) {
    line.show("");
    if (for_people) print_last_point(result, method.latency);
  };
  return run_tests(topology, tests, method, {starting, measured});
}

bool is_capped(const LiveSlice& slice) {
  const Record& outermost = slice.outermost();
  for (size_t i = 0; i < outermost.device_count; ++i) {
    if (!outermost.cap_on(i).whole()) return true;
  }
  return !slice.cap().whole();
}

/// Says what is wrong, if anything is.
bool data_is_right(const std::vector<measure::Result>& results) {
  bool right = true;
  for (const measure::Result& result : results) {
    for (const measure::Point& point : result.points) {
      if (!point.wrong_offset) continue;
      right = false;
      say(fmt::format("{}, {}: wrong data at offset {}", result.test.title(), to_string(Bytes{point.size}),
                      *point.wrong_offset));
    }
  }
  return right;
}

/// Appending tries the file, and leaves what it holds until there is something to replace it with.
void write_page(const std::string& path, const std::string& text, std::ios::openmode mode) {
  std::ofstream file(path, mode);
  if (!(file << text << std::flush)) throw flag_error("--html", path, system_error("write to", "it").what());
}

}  // namespace

int bench(const BenchOptions& options) {
  if (options.topology || options.list) {
    (options.topology ? show_topology : list_agents)({options.json, options.api});
    return 0;
  }
  measure::Method method = read_method(options);
  const auto tolerance = parse_flag("--tolerance", options.tolerance, parse_percent);
  const CommandContext context;
  method.capped = context.slice() && is_capped(*context.slice());
  measure::Topology topology = open_topology(context, options.api);
  const std::vector<measure::Test> tests = plan_tests(options, topology);
  const auto baseline = parse_flag("--baseline", options.baseline,
                                   [&](const std::string& path) { return Baseline(path, tests, method.latency); });
  if (options.html) write_page(*options.html, "", std::ios::app);

  Results results{topology, method, {}, context.slice() ? std::optional(context.slice()->record.name()) : std::nullopt};
  const bool for_people = !options.json && !options.csv;
  if (for_people) print_heading(results);
  results.all = run_with_progress(topology, tests, method, for_people);
  if (options.json) {
    print_results_json(results);
  } else if (options.csv) {
    print_results_csv(results);
  } else if (options.all || options.all_both_ways || method.budget) {
    print_matrices(results);
  }
  if (options.html) write_page(*options.html, results_html(results), std::ios::trunc);
  const bool right = data_is_right(results.all);
  const bool fast = !baseline || baseline->met_by(results.all, tolerance.value_or(kUsualTolerance));
  return right && fast ? 0 : kFoundFault;
}

}  // namespace gpuslice::cli
