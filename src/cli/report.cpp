#include "cli/report.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice::cli {
std::string shell_word(std::string_view word) {
  const auto is_plain = [](char c) {
    return is_name_character(c) || std::string_view("/=:,+@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return text + "'";
}

void print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw system_error("write to", "standard output");
  }
}

void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      text.append(printable(row[i])).append(widths[i] + 2 - row[i].size(), ' ');
    text += printable(row.back()) + "\n";
  }
  print_text(text);
}

void print_json(const Json& value) { print_text(value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"); }

}  // namespace gpuslice::cli
