// What the listing commands have in common.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/users.h"
#include "state/use.h"

namespace gpuslice::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

/// As a shell would read it back.
std::string shell_word(std::string_view word);

void print_text(std::string_view text);
/// The first row is the heading.
void print_table(const std::vector<Row>& rows);
void print_json(const Json& value);

}  // namespace gpuslice::cli
