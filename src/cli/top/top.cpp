// gpuslice top
#include <langinfo.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/top/screen.h"
#include "cli/top/terminal.h"

namespace gpuslice::cli {
namespace {

using admission::SettingFlags;

constexpr Duration kRefresh = 1s;
constexpr size_t kLongestInput = 64;

struct Change {
  char key;
  std::string_view prompt;
  Flag SettingFlags::*flag;
};

constexpr std::array<Change, 4> kChanges{{{'m', "memory (as in 8G)", &SettingFlags::memory},
                                          {'c', "compute (as in 25%)", &SettingFlags::compute},
                                          {'w', "weight (1 to 10000)", &SettingFlags::weight},
                                          {'p', "priority (high, normal or low)", &SettingFlags::priority}}};

/// Up to its first colour: a bar or a graph would turn into its opposite.
std::string highlighted(const std::string& line) {
  const size_t plain = std::min(line.find('\033'), line.size());
  return fmt::format("\033[7m>{}\033[27m{}", line.substr(1, plain - 1), line.substr(plain));
}

/// What the keys have chosen.
class Controls {
 public:
  /// False to quit.
  bool press(int key, const std::vector<Line>& lines) {
    message_.clear();
    if (key == Terminal::kQuit) return false;
    if (input_) return type(key), true;
    if (key == Terminal::kUp || key == 'k') move(lines.rbegin(), lines.rend());
    if (key == Terminal::kDown || key == 'j') move(lines.begin(), lines.end());
    if (key == 's') order_ = (order_ + 1) % kOrders.size();
    if (key == Terminal::kEscape) filter_.clear();
    const auto* change = std::ranges::find(kChanges, key, &Change::key);
    change_ = change != kChanges.end() ? change : nullptr;
    if (key == '/' || (change_ != nullptr && !selected_.slice.empty())) input_.emplace();
    return key != 'q';
  }

  std::vector<Line> lines(const Snapshot& views, const Style& style) {
    std::vector<Line> all = draw(views, style, order_, input_ && change_ == nullptr ? *input_ : filter_);
    // While a change is being typed, it must not pass to another slice.
    if (!(input_ && change_ != nullptr) &&
        std::ranges::none_of(all, [&](const Line& line) { return is_selected(line); })) {
      selected_ = {};
      move(all.begin(), all.end());
    }
    return all;
  }

  /// The heading, as many lines as fit around the selected one, and the status.
  [[nodiscard]] std::vector<std::string> page(const std::vector<Line>& lines, Terminal::Size size) const {
    std::vector<std::string> footer;
    const std::string text = status();
    for (size_t at = 0; at < text.size() && (at == 0 || !message_.empty()); at += size.columns)
      footer.push_back(fitted(text.substr(at, size.columns), size.columns));
    const size_t room = std::max(size.rows, footer.size() + 2) - footer.size() - 1;
    const auto chosen = std::ranges::find_if(lines, [&](const Line& line) { return is_selected(line); });
    const size_t place = chosen != lines.end() ? chosen - lines.begin() : 0;
    std::vector<std::string> rows{lines.front().text};
    for (size_t i = std::max(place, room) - room + 1; rows.size() <= room; ++i) {
      rows.push_back(i >= lines.size() ? "" : i == place ? highlighted(lines[i].text) : lines[i].text);
    }
    rows.insert(rows.end(), footer.begin(), footer.end());
    return rows;
  }

 private:
  [[nodiscard]] bool is_selected(const Line& line) const {
    return !line.slice.empty() && line.slice == selected_.slice && line.device == selected_.device;
  }

  template <class Iterator>
  void move(const Iterator& first, const Iterator& last) {
    const Iterator now = std::find_if(first, last, [&](const Line& line) { return is_selected(line); });
    const Iterator next =
        std::find_if(now == last ? first : now + 1, last, [](const Line& line) { return !line.slice.empty(); });
    if (next != last) selected_ = *next;
  }

  void type(int key) {
    if (key >= ' ' && key <= '~' && input_->size() < kLongestInput) input_->push_back(static_cast<char>(key));
    if ((key == '\b' || key == 127) && !input_->empty()) input_->pop_back();
    if (key == '\n' && change_ == nullptr) filter_ = *input_;
    if (key == '\n' && change_ != nullptr && !input_->empty()) apply();
    if (key == '\n' || key == Terminal::kEscape) input_.reset();
  }

  void apply() {
    SetOptions options{selected_.slice};
    options.settings.*change_->flag = *input_;
    try {
      set(options);
      message_ = fmt::format("changed {}", selected_.slice);
    } catch (const Error& error) {
      message_ = error.what();
    }
  }

  [[nodiscard]] std::string status() const {
    if (!message_.empty()) return message_;
    if (input_ && change_ == nullptr) return fmt::format("filter: {}_", *input_);
    if (input_) return fmt::format("{} of {}: {}_", change_->prompt, selected_.slice, *input_);
    return fmt::format("q quit  s sort:{}  / filter{}  set: m memory  c compute  w weight  p priority",
                       kOrders.at(order_), filter_.empty() ? "" : ":" + filter_);
  }

  size_t order_ = 0;
  std::string filter_;
  Line selected_;
  /// What is being typed: a change, or else the filter.
  std::optional<std::string> input_;
  const Change* change_ = nullptr;
  std::string message_;
};

std::string_view variable(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

void top() {
  (void)std::setlocale(LC_CTYPE, "");
  Style style{.unicode = std::string_view(nl_langinfo(CODESET)) == "UTF-8"};
  if (isatty(STDOUT_FILENO) == 0 || isatty(STDIN_FILENO) == 0 || variable("TERM").empty() ||
      variable("TERM") == "dumb") {
    style.width = 120;
    for (const Line& line : draw(Observer().look(), style, 0, ""))
      print_text(line.text.substr(0, line.text.find_last_not_of(' ') + 1) + "\n");
    return;
  }

  style.colour = variable("NO_COLOR").empty();
  Terminal terminal;
  Observer observer;
  Controls controls;
  Snapshot views;
  for (Time due = Clock::now();;) {
    if (Clock::now() >= due) {
      views = observer.look();
      due = Clock::now() + kRefresh;
    }
    const Terminal::Size size = Terminal::size();
    style.width = size.columns;
    Terminal::show(controls.page(controls.lines(views, style), size));
    for (const int key : terminal.wait_for_keys(due - Clock::now())) {
      if (!controls.press(key, controls.lines(views, style))) return;
    }
  }
}

}  // namespace gpuslice::cli
