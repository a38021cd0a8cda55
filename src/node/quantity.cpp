#include "node/quantity.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice::node {

double parse_quantity(std::string_view text) {
  text = trim(text);
  double value = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
  const std::string_view suffix(end, text.end());
  if (failure != std::errc{} || !std::isfinite(value)) throw Error("is not a number");
  if (suffix.empty()) return value;
  if (suffix == "m") return value / 1000;
  const bool binary = suffix.ends_with('i');
  const size_t power = std::string_view(binary ? "KMGTPE" : "kMGTPE").find(suffix.front());
  if (power == std::string_view::npos || suffix.size() != (binary ? 2 : 1))
    throw Error("has a unit that Kubernetes does not, such as Mi or Gi");
  return value * std::pow(binary ? 1024 : 1000, power + 1);
}

}  // namespace gpuslice::node
