#pragma once

#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "measure/topology.h"

namespace gpuslice::cli {

/// `api` is the value of --api.
measure::Topology open_topology(const CommandContext& context, const Flag& api);

Json agents_json(const measure::Topology& topology);
/// The first row is the heading.
std::vector<Row> agent_rows(const measure::Topology& topology);

}  // namespace gpuslice::cli
