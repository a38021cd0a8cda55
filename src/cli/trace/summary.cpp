// gpuslice trace
#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/trace/collector.h"

namespace gpuslice::cli {
namespace {

constexpr int kMaxDepth = 8;
constexpr size_t kMostRows = 25;

std::string duration(double microseconds) {
  if (microseconds < 1e3) return fmt::format("{:.1f} us", microseconds);
  return microseconds < 1e6 ? fmt::format("{:.1f} ms", microseconds / 1e3)
                            : fmt::format("{:.2f} s", microseconds / 1e6);
}

struct Total {
  size_t count = 0;
  size_t failed = 0;
  double time = 0;
  double own = 0;
  bool estimated = false;
};

class Summary {
 public:
  void add(const Json& event) {
    const std::string category = event.value("cat", "");
    if (category.empty()) return;
    const Json& details = event.at("args");
    const double length = event.value("dur", 0.0);
    end_ = std::max(end_, event.at("ts").get<double>() + length);
    if (category == "memory") {
      Bytes& peak = peaks_[event.at("name")];
      peak = std::max(peak, Bytes{details.at("bytes")});
      return;
    }
    Total& total = totals_[category][event.at("name")];
    ++total.count;
    total.failed += details.value("result", 0) != 0 ? 1 : 0;
    total.time += length;
    total.own += details.value("own_us", 0.0);
    total.estimated |= details.value("estimated", false);
  }

  void print(const Json& about) {
    print_text(fmt::format("Slice {}: {}, {} events dropped\n", printable(about.at("slice").get<std::string>()),
                           duration(end_), about.at("dropped_events").get<uint64_t>()));
    for (const auto& [name, peak] : peaks_) print_text(fmt::format("Peak {}: {}\n", printable(name), to_string(peak)));
    for (const auto& [name, total] : totals_["refusal"])
      print_text(fmt::format("Allocations refused: {}\n", total.count));
    if (totals_["wait"].empty()) print_text("Never held back\n");
    print_section("wait", "HELD BACK BY");
    print_section("swap", "SWAP");
    print_section("call", "CALL");
    print_section("kernel", "KERNEL");
  }

 private:
  void print_section(const std::string& category, const std::string& heading) {
    std::vector<std::pair<std::string, Total>> all(totals_[category].begin(), totals_[category].end());
    if (all.empty()) return;
    std::ranges::stable_sort(all, std::greater(), [](const auto& each) { return each.second.time; });
    const bool calls = category == "call";
    std::vector<Row> rows{calls ? Row{"COUNT", "TIME", "MEAN", "OURS", "FAILED", heading}
                                : Row{"COUNT", "TIME", "MEAN", heading}};
    for (const auto& [name, total] : std::span(all).first(std::min(all.size(), kMostRows))) {
      const std::string about = total.estimated ? "~" : "";
      Row& row = rows.emplace_back(Row{std::to_string(total.count), about + duration(total.time),
                                       about + duration(total.time / static_cast<double>(total.count))});
      if (calls) row.insert(row.end(), {duration(total.own), std::to_string(total.failed)});
      row.push_back(name);
    }
    print_text("\n");
    print_table(rows);
    if (all.size() > kMostRows) print_text(fmt::format("and {} more\n", all.size() - kMostRows));
  }

  double end_ = 0;
  std::map<std::string, Bytes> peaks_;
  std::map<std::string, std::map<std::string, Total>> totals_;
};

/// Each event is added and forgotten, so a trace of any length fits in memory.
Json read_events(std::FILE* file, Summary& summary) {
  return Json::parse(file, [&](int depth, Json::parse_event_t step, Json& value) {
    if (depth > kMaxDepth) throw Error("is nested more than {} deep", kMaxDepth);
    if (depth != 2 || step != Json::parse_event_t::object_end) return true;
    summary.add(value);
    return false;
  });
}

}  // namespace

void summarize_trace(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  if (!file) throw system_error("read", printable(path));
  const auto foreign = [&] { return flag_error("trace", path, "was not written by `gpuslice run --trace`"); };
  try {
    Summary summary;
    const Json about = read_events(file.get(), summary).at("otherData");
    if (const int format = about.at("gpuslice"); format != kTraceFormat)
      throw flag_error("trace", path,
                       fmt::format("has format {}, and this gpuslice reads {}; upgrade it", format, kTraceFormat));
    summary.print(about);
  } catch (const Json::parse_error& error) {
    if (std::ferror(file.get()) != 0) throw system_error("read", printable(path));
    if (std::feof(file.get()) == 0) throw foreign();
    throw flag_error(
        "trace", path,
        fmt::format("is cut short after {} bytes; if its slice is still running, try again", error.byte - 1));
  } catch (const Json::exception&) {
    throw foreign();
  }
}

}  // namespace gpuslice::cli
