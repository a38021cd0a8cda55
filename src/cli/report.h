// What the listing commands have in common.
#pragma once

#include <sys/types.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "state/use.h"

namespace gpuslice::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

void print_text(std::string_view text);
/// The first row is the heading.
void print_table(const std::vector<Row>& rows);
void print_json(const Json& value);

/// The number, for a user without a name.
std::string user_name(uid_t user);

}  // namespace gpuslice::cli
