#include "cli/bench/request.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

namespace gpuslice::cli {
namespace {

using measure::Access;
using measure::Operation;
using measure::Test;
using Numbers = std::vector<size_t>;

constexpr size_t kMaxItems = 256;
constexpr size_t kUsualSize = 64 * kMiB;
constexpr size_t kMostQueues = 32;
constexpr Duration kSurveyTime = 12s;

Numbers series(size_t first, size_t last, size_t factor = 2) {
  Numbers all;
  for (size_t each = first; each <= last; each *= factor) all.push_back(each);
  return all;
}

Numbers parse_numbers(std::string_view list) {
  if (trim(list).empty()) throw Error("the list is empty; give numbers, as in 0,1");
  if (trim(list).ends_with(',')) throw Error("the list ends in an empty item");
  Numbers numbers;
  while (!list.empty()) {
    if (numbers.size() == kMaxItems) throw Error("the list has more than {} items", kMaxItems);
    const std::string_view item = trim(take_item(list, ","));
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(item.begin(), item.end(), number);
    if (error != std::errc() || end != item.end()) {
      throw Error("'{}' is {}", printable(item.substr(0, 40)),
                  error == std::errc::result_out_of_range ? "too large" : "not a whole number");
    }
    numbers.push_back(number);
  }
  return numbers;
}

Numbers parse_sizes(std::string_view list) {
  Numbers sizes = parse_numbers(list);
  std::ranges::sort(sizes);
  if (sizes.front() == 0) throw Error("a size of 0 MiB moves nothing");
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  for (size_t& size : sizes) size *= kMiB;
  return sizes;
}

/// As a long double, which is what rocm_bandwidth_test fills buffers with.
measure::Word parse_fill(std::string_view text) {
  constexpr size_t kSignificantBytes = 10;
  text = trim(text);
  long double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(value)) throw Error("must be a number, as in 11.25");
  measure::Word word{};
  std::memcpy(word.data(), &value, kSignificantBytes);
  return word;
}

bool is_survey(const BenchOptions& o) {
  return !(o.sources || o.destinations || o.both_ways || o.reads || o.writes || o.all || o.all_both_ways || o.queues);
}

class Planner {
 public:
  Planner(const BenchOptions& options, measure::Topology& topology)
      : options_(options),
        topology_(topology),
        count_(topology.agents().size()),
        asked_(parse_flag("-m", options.sizes, parse_sizes)) {}

  std::vector<Test> plan() {
    const bool survey = is_survey(options_);
    if (options_.sources || options_.destinations) add_one_way();
    parse_flag("-b", options_.both_ways, [&](std::string_view list) { return add_both_ways(pools(list)), true; });
    parse_flag("-r", options_.reads, [&](std::string_view list) { return add_pairs(Operation::kRead, list), true; });
    parse_flag("-w", options_.writes, [&](std::string_view list) { return add_pairs(Operation::kWrite, list), true; });
    if (options_.all || survey) add_all(Operation::kCopy);
    if (options_.all_both_ways || survey) add_all(Operation::kBothWays);
    if (survey) add_own_memory();
    if (options_.queues) add_queues();
    if (tests_.empty()) throw Error("found no device to measure that way; `gpuslice topology` lists what there is");
    for (Test& test : tests_) {
      if (test.operation != Operation::kQueues) fit(test);
    }
    return tests_;
  }

 private:
  void require_known(std::string_view kind, size_t number) const {
    if (number >= count_) throw Error("there is no {0} {1}; the {0}s are 0 to {2}", kind, number, count_ - 1);
  }

  [[nodiscard]] Numbers pools(std::string_view list) const {
    Numbers numbers = parse_numbers(list);
    for (const size_t pool : numbers) {
      require_known("pool", pool);
      if (std::ranges::count(numbers, pool) > 1) throw Error("pool {} is there twice", pool);
    }
    return numbers;
  }

  /// Empty if the test can run.
  std::string obstacle(const Test& test) {
    const auto lacks = [&](size_t agent, size_t pool) {
      return topology_.path(agent, pool, !test.copies()).link.access <
             (test.copies() ? Access::kCopy : Access::kDirect);
    };
    for (const auto& [agent, pool] : {std::pair(test.agent(), test.other()), {test.other(), test.agent()}}) {
      if (lacks(agent, pool))
        return fmt::format("agent {} has no {}access to pool {}; see `gpuslice topology`", agent,
                           test.copies() ? "" : "direct ", pool);
      if (test.operation != Operation::kBothWays) break;
    }
    if (test.copies() || topology_.path(test.agent(), test.other(), true).api != kHsa) return {};
    return fmt::format("agent {} would have to run a kernel, and HSA cannot compile one; use AMD's OpenCL",
                       test.agent());
  }

  void add(const Test& test) {
    if (const std::string cause = obstacle(test); !cause.empty()) throw Error("{}: {}", test.title(), cause);
    const auto same = [&](const Test& other) { return other.title() == test.title(); };
    if (std::ranges::none_of(tests_, same)) tests_.push_back(test);
  }

  void add_if_possible(const Test& test) {
    if (obstacle(test).empty()) add(test);
  }

  [[nodiscard]] Numbers default_sizes(bool of_all_pairs) const {
    constexpr size_t kKiB = 1024;
    if (options_.latency) return of_all_pairs ? Numbers{1} : series(1, 512 * kKiB);
    if (is_survey(options_)) return series(kKiB, kUsualSize, 16);
    return of_all_pairs || options_.verify ? Numbers{kUsualSize} : series(kKiB, 512 * kMiB);
  }

  void add_one_way() {
    const auto side = [&](std::string_view flag, const Flag& list) {
      return parse_flag(flag, list, [&](std::string_view text) { return pools(text); });
    };
    const auto sources = side("-s", options_.sources);
    const auto destinations = side("-d", options_.destinations);
    if (!destinations) throw flag_error("-s", *options_.sources, "needs -d, the pools to copy to");
    if (!sources) throw flag_error("-d", *options_.destinations, "needs -s, the pools to copy from");
    for (const size_t from : *sources) {
      for (const size_t to : *destinations) add({Operation::kCopy, from, to, default_sizes(false)});
    }
  }

  void add_both_ways(const Numbers& list) {
    if (list.size() == 1) throw Error("pool {} needs another to copy with", list.front());
    for (size_t i = 0; i < list.size(); ++i) {
      for (size_t j = i + 1; j < list.size(); ++j)
        add({Operation::kBothWays, std::min(list[i], list[j]), std::max(list[i], list[j]), default_sizes(false)});
    }
  }

  void add_pairs(Operation operation, std::string_view list) {
    const Numbers numbers = parse_numbers(list);
    if (numbers.size() % 2 != 0) throw Error("pool {} has no agent; give pairs of a pool and an agent", numbers.back());
    for (size_t i = 0; i < numbers.size(); i += 2) {
      const size_t pool = numbers[i];
      const size_t agent = numbers[i + 1];
      require_known("pool", pool);
      require_known("agent", agent);
      const size_t before = tests_.size();
      const bool reads = operation == Operation::kRead;
      add({operation, reads ? pool : agent, reads ? agent : pool, default_sizes(false)});
      if (tests_.size() == before) throw Error("pool {} and agent {} are there twice", pool, agent);
    }
  }

  void add_all(Operation operation) {
    for (size_t from = 0; from < count_; ++from) {
      for (size_t to = operation == Operation::kBothWays ? from + 1 : 0; to < count_; ++to) {
        if (from != 0 || to != 0 || count_ == 1) add_if_possible({operation, from, to, default_sizes(true)});
      }
    }
  }

  void add_own_memory() {
    if (options_.latency) return;
    for (const Operation operation : {Operation::kRead, Operation::kWrite}) {
      for (size_t agent = 0; agent < count_; ++agent) add_if_possible({operation, agent, agent, default_sizes(true)});
    }
  }

  void add_queues() {
    std::vector<Device> devices;
    for (size_t agent = 1; agent < count_; ++agent) {
      devices.push_back(topology_.agents()[agent].device);
      if (options_.devices.empty()) add({Operation::kQueues, agent, agent, series(1, kMostQueues)});
    }
    for (const std::string& selector : options_.devices) {
      const size_t agent =
          1 + *parse_flag("--device", selector, [&](std::string_view text) { return select_device(devices, text); });
      add({Operation::kQueues, agent, agent, series(1, kMostQueues)});
    }
  }

  /// The largest buffers that the test can have in a pool.
  size_t most_in(size_t pool, const Test& test) {
    const size_t buffers = test.operation == Operation::kBothWays || (test.copies() && test.from == test.to) ? 2 : 1;
    const measure::Path path = topology_.path(pool, pool, !test.copies());
    const measure::Room room = path.route->room(path.pool);
    return std::min(room.free.count / buffers, room.largest.count);
  }

  /// Sizes that were asked for must fit. Others are cut down, so that a small slice can be measured.
  void fit(Test& test) {
    if (asked_) test.sizes = *asked_;
    for (const size_t pool : {test.operation == Operation::kWrite ? test.to : test.from,
                              test.operation == Operation::kRead ? test.from : test.to}) {
      const size_t most = most_in(pool, test);
      if (asked_ && test.sizes.back() > most) {
        throw flag_error("-m", *options_.sizes,
                         fmt::format("{} MiB is too large for a {}: pool {} has room for {} MiB",
                                     test.sizes.back() / kMiB, test.title(), pool, most / kMiB));
      }
      while (!asked_ && test.sizes.back() > std::max(most / 2, sizeof(measure::Word))) {
        test.sizes.back() /= 2;
        test.sizes.erase(std::unique(test.sizes.begin(), test.sizes.end()), test.sizes.end());
      }
    }
  }

  const BenchOptions& options_;
  measure::Topology& topology_;
  size_t count_;
  std::optional<Numbers> asked_;
  std::vector<Test> tests_;
};

}  // namespace

measure::Method read_method(const BenchOptions& options) {
  BenchOptions others = options;
  others.queues = false;
  if (options.queues && (!is_survey(others) || options.sizes || options.latency || options.verify || options.fill))
    throw Error("bench queues runs fixed work, so it takes no flag about pools, sizes or data");
  if (options.latency && (options.reads || options.writes))
    throw Error("-l: times copies, so it does not go with -r or -w");
  others.reads.reset();
  if (options.verify && options.reads && is_survey(others)) throw Error("-v: the reads of -r leave no data to verify");
  return {.latency = options.latency,
          .verify = options.verify,
          .host_timer = options.host_timer,
          .fill = parse_flag("-i", options.fill, parse_fill),
          .budget = is_survey(options) ? std::optional(kSurveyTime) : std::nullopt};
}

std::vector<Test> plan_tests(const BenchOptions& options, measure::Topology& topology) {
  return Planner(options, topology).plan();
}

}  // namespace gpuslice::cli
