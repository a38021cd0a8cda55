#include "cli/top/screen.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "cli/report.h"

namespace gpuslice::cli {
namespace {

/// The number that selects it on a terminal.
enum Ink : uint8_t { kPlain = 0, kBold = 1, kFaint = 2, kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

/// Builds a line from cells, and stops at the edge of the screen.
class Cells {
 public:
  explicit Cells(const Style& style) : style_(style), left_(style.width) {}

  Cells& text(std::string_view value, size_t width, Ink ink = kPlain) {
    return add(fitted(value, std::min(width, left_)), width, ink);
  }
  Cells& number(const std::string& value, size_t width, Ink ink = kPlain) {
    return text(fmt::format("{:>{}}", value, width), width, ink);
  }

  Cells& bar(double part, size_t width) {
    std::string glyphs;
    const auto full = static_cast<size_t>(std::ceil(std::min(part, 1.0) * static_cast<double>(width)));
    for (size_t i = 0; i < std::min(width, left_); ++i)
      glyphs += i < full ? (style_.unicode ? "■" : "#") : (style_.unicode ? "·" : ".");
    return add(glyphs, width, part > 0.9 ? kRed : part > 0.7 ? kYellow : kGreen);
  }

  /// Takes the rest of the line, with the newest at its end.
  Cells& graph(const History& history) {
    constexpr std::array kBlocks{"▁", "▂", "▃", "▄", "▅", "▆", "▇"};  // a full one would join the row above
    constexpr std::array kMarks{"_", ".", ":", "-", "=", "+", "#"};
    const size_t shown = std::min(history.size(), left_);
    std::string glyphs(left_ - shown, ' ');
    for (size_t i = history.size() - shown; i < history.size(); ++i)
      glyphs +=
          (style_.unicode ? kBlocks : kMarks).at(std::lround(std::clamp(history[i], 0.0, 1.0) * (kBlocks.size() - 1)));
    return add(glyphs, left_, kCyan);
  }

  [[nodiscard]] size_t left() const { return left_; }
  [[nodiscard]] const std::string& str() const { return line_; }

 private:
  Cells& add(const std::string& glyphs, size_t width, Ink ink) {
    line_ += style_.colour && ink != kPlain ? fmt::format("\033[{}m{}\033[22;39m", int{ink}, glyphs) : glyphs;
    if (left_ > width) line_ += ' ';
    left_ -= std::min(left_, width + 1);
    return *this;
  }

  const Style& style_;
  size_t left_;
  std::string line_;
};

/// At most five characters.
std::string brief(Bytes bytes) {
  auto value = static_cast<double>(bytes.count) / kMiB;
  for (const char unit : {'M', 'G', 'T'}) {
    if (value < 1000) return fmt::format("{:.{}f}{}", value, unit != 'M' && value < 99.9 ? 1 : 0, unit);
    value /= 1024;
  }
  return "huge";
}

std::string brief(Duration time) {
  const double seconds = ratio(time, 1s);
  if (seconds < 1000) return fmt::format("{:.{}f}s", seconds, seconds < 99.9 ? 1 : 0);
  return seconds < 60'000 ? fmt::format("{:.0f}m", seconds / 60) : fmt::format("{:.0f}h", seconds / 3600);
}

std::string percent(double part) { return fmt::format("{:.0f}%", part * 100); }

double part_of(Bytes used, Bytes whole) {
  return static_cast<double>(used.count) / static_cast<double>(std::max<uint64_t>(whole.count, 1));
}

/// Beyond 80 columns, names get half of what is added, and graphs the rest.
size_t name_width(const Style& style) {
  return 13 + std::min<size_t>((std::max<size_t>(style.width, 80) - 80) / 2, 30);
}

std::string heading(const Style& style) {
  Cells cells(style);
  cells.text("SLICE", name_width(style), kBold)
      .text("USER", 6, kBold)
      .text("MEMORY", 6, kBold)
      .number("/LIMIT", 10, kBold);
  for (const auto& [title, width] : {std::pair("USE", 4), {"CAP", 4}, {"WT", 5}, {"PRI", 4}, {"HELD", 5}, {"SWAP", 5}})
    cells.number(title, width, kBold);
  return cells.text("HISTORY", cells.left(), kBold).str();
}

std::string device_line(size_t index, const DeviceView& view, const Style& style) {
  Cells cells(style);
  cells.text(fmt::format("{} {}", index, view.device.name()), name_width(style) + 7, kBold)
      .bar(part_of(view.used, view.device.total), 5)
      .number(brief(view.used) + "/" + brief(view.device.total), 11, kBold)
      .number(is_masked(view.device) ? "-" : percent(view.busy), 4, kBold)
      .number(brief(view.reserved) + " reserved", 27, kFaint);
  return (is_masked(view.device) ? cells : cells.graph(view.history)).str();
}

std::string tenant_line(const Tenant& member, const Device& device, const Style& style) {
  Cells cells(style);
  cells.text(" " + member.label, name_width(style))
      .text(member.user, 6)
      .bar(part_of(member.use.memory, member.limit.value_or(device.total)), 5)
      .number(brief(member.use.memory) + "/" + (member.limit ? brief(*member.limit) : "-"), 11);
  if (member.slice.empty() && member.concurrent) return cells.text("   MPS server", cells.left()).str();
  if (member.slice.empty()) return cells.text("   in no slice", cells.left(), kYellow).str();
  const bool at_cap = !member.cap.whole() && member.use.compute > 0.9 * member.cap.value();
  constexpr std::array kPriorities{"low", "-", "high"};
  cells
      .number(member.suspended ? "susp"
              : member.timed   ? percent(member.use.compute)
                               : "-",
              4, at_cap ? kYellow : kPlain)
      .number(member.cap.whole() ? "-" : percent(member.cap.value()), 4)
      .number(std::to_string(member.weight), 5)
      .number(member.concurrent ? "mps" : kPriorities.at(static_cast<size_t>(member.priority)), 4)
      .number(brief(member.use.held), 5)
      .number(member.swappable ? brief(member.use.swap.swapped) : "-", 5);
  return (member.timed ? cells.graph(member.history) : cells).str();
}

std::string waiter_line(const WaiterView& waiter, const Style& style) {
  constexpr std::array kAwaited{"nothing",          "memory",          "its minimum",
                                "host memory",      "memory in use",   "an earlier waiter",
                                "its user's quota", "its user's quota"};
  const Bytes limit = waiter.request.candidates.front().limit;
  Cells cells(style);
  cells.text(waiter.name, name_width(style), kFaint)
      .text(user_name(waiter.owner), 6, kFaint)
      .number(limit.count != 0 ? brief(limit) : "-", 17, kFaint);
  const std::string text =
      fmt::format("   {} in the queue: {} for {}", waiter.place, waiter.stopped ? "stopped, waiting" : "waiting",
                  kAwaited.at(static_cast<size_t>(waiter.lack)));
  return cells.text(text, cells.left(), kYellow).str();
}

bool comes_before(const Tenant& a, const Tenant& b, std::string_view order) {
  if (order == "name") return a.label < b.label;
  if (order == "memory") return a.use.memory > b.use.memory;
  if (order == "use") return a.use.compute > b.use.compute;
  return order == "held" && a.use.held > b.use.held;
}

}  // namespace

std::string fitted(std::string_view text, size_t width) {
  std::string safe(text);
  std::ranges::replace_if(
      safe, [](char c) { return c < ' ' || c > '~'; }, '?');
  if (safe.size() > width && width > 0) safe[width - 1] = '~';
  safe.resize(width, ' ');
  return safe;
}

std::vector<Line> draw(Snapshot snapshot, const Style& style, size_t order, const std::string& filter) {
  std::vector<Line> lines{{heading(style)}};
  for (size_t index = 0; index < snapshot.devices.size(); ++index) {
    DeviceView& view = snapshot.devices[index];
    lines.push_back({device_line(index, view, style)});
    std::ranges::stable_sort(view.tenants,
                             [&](const Tenant& a, const Tenant& b) { return comes_before(a, b, kOrders.at(order)); });
    for (const Tenant& member : view.tenants) {
      if (lower(member.label + "\n" + member.user).find(lower(filter)) != std::string::npos)
        lines.push_back({tenant_line(member, view.device, style), member.slice, index});
    }
  }
  for (const WaiterView& waiter : snapshot.waiters) {
    if (lower(waiter.name + "\n" + user_name(waiter.owner)).find(lower(filter)) != std::string::npos)
      lines.push_back({waiter_line(waiter, style)});
  }
  return lines;
}

}  // namespace gpuslice::cli
