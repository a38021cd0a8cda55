// A flag's value arrives as text, and whoever uses it parses it.
#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice {

using Flag = std::optional<std::string>;

/// An error about a flag's value, in the form "--flag value: cause".
inline Error flag_error(std::string_view flag, std::string_view value, std::string_view cause) {
  constexpr size_t kShown = 80;
  return Error("{} {}{}: {}", flag, value.empty() ? "''" : printable(value.substr(0, kShown)),
               value.size() > kShown ? "..." : "", cause);
}

template <class Parser>
auto parse_flag(std::string_view flag, const Flag& value, Parser parser) -> std::optional<decltype(parser(*value))> {
  if (!value) return std::nullopt;
  try {
    return parser(*value);
  } catch (const Error& error) {
    throw flag_error(flag, *value, error.what());
  }
}

}  // namespace gpuslice
