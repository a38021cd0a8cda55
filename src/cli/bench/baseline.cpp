#include "cli/bench/baseline.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/posix.h"
#include "base/text.h"
#include "cli/bench/results.h"

namespace gpuslice::cli {
namespace {

constexpr size_t kMaxSize = 16 * kMiB;
constexpr int kMaxDepth = 8;

Json read_json(const std::string& path) {
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(kMaxSize + 1, '\0');
  size_t size = 0;
  for (ssize_t more = 1; more != 0; size += more) {
    more = file ? read(file.fd(), &text[size], text.size() - size) : -1;
    if (more < 0) throw system_error("read", "it");
  }
  if (size > kMaxSize) throw Error("is larger than {}", to_string(Bytes{kMaxSize}));
  text.resize(size);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) throw Error("is in UTF-16; save it as UTF-8");
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) throw Error("is nested more than {} deep", kMaxDepth);
    return true;
  });
}

}  // namespace

Baseline::Key Baseline::key(const measure::Test& test, size_t size) {
  return {std::string(to_string(test.operation)), test.from, test.to, size};
}

Baseline::Baseline(const std::string& path, const std::vector<measure::Test>& tests, bool latency) {
  try {
    const Json whole = read_json(path);
    if (const int format = whole.at("format"); format != kResultsFormat)
      throw Error("has format {}, and this gpuslice reads {}; upgrade it", format, kResultsFormat);
    for (const Json& each : whole.at("results")) {
      const double seconds = each.at("median_seconds");
      if (seconds <= 0) throw Error("has a median_seconds of {}", seconds);
      const Json& size = each.at(each.at("operation") == "queues" ? "queues" : "size_bytes");
      if (each.at("latency") == latency)
        seconds_[{each.at("operation").get<std::string>(), each.at("from").get<size_t>(), each.at("to").get<size_t>(),
                  size.get<size_t>()}] = seconds;
    }
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw Error("is not the output of `gpuslice bench --json`: {}", printable(cause.substr(cause.find(' ') + 1, 200)));
  }
  for (const measure::Test& test : tests) {
    for (const size_t size : test.sizes) {
      if (seconds_.contains(key(test, size))) return;
    }
  }
  throw Error("has none of these measurements; make it with the same flags and --json");
}

bool Baseline::met_by(const std::vector<measure::Result>& results, Fraction tolerance) const {
  bool met = true;
  size_t unmatched = 0;
  for (const measure::Result& result : results) {
    for (const measure::Point& point : result.points) {
      const auto before = seconds_.find(key(result.test, point.size));
      unmatched += before == seconds_.end() ? 1 : 0;
      const double loss = before != seconds_.end() ? 1 - before->second / point.seconds.median : 0;
      if (loss <= tolerance.value()) continue;
      met = false;
      const bool of_queues = result.test.operation == measure::Operation::kQueues;
      say(fmt::format("regression: {}, {}: {:.1f}% slower than the baseline ({} us, and was {} us)",
                      result.test.title(),
                      of_queues ? fmt::format("{} of them", point.size) : to_string(Bytes{point.size}), loss * 100,
                      rounded(point.seconds.median * 1e6), rounded(before->second * 1e6)));
    }
  }
  if (unmatched != 0) say(fmt::format("the baseline lacks {} of these measurements", unmatched));
  return met;
}

}  // namespace gpuslice::cli
