// gpuslice policy
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"

namespace gpuslice::cli {

using admission::Policy;

void show_policy(const PolicyOptions& options) {
  const uid_t user = parse_flag("--user", options.user, parse_user).value_or(geteuid());
  const std::string file = options.file.value_or(Policy::file_in_force());
  const bool has_file = options.file || !file.empty();
  const Policy policy = has_file ? Policy(file, user, CommandContext().inventory(false).devices) : Policy();
  for (const std::string& name : policy.unknown_names())
    say(fmt::format("{}: this machine has no {}", printable(file), name));

  Json values = Json::object();
  std::vector<Row> rows{{"KEY", "VALUE", "FROM"}};
  for (size_t i = 0; i < admission::kRuleNames.size(); ++i) {
    const auto rule = static_cast<admission::Rule>(i);
    const std::string key(admission::kRuleNames.at(i));
    const auto found = policy.values().find(rule);
    if (found == policy.values().end()) {
      std::string usual = rule == admission::Rule::kConcurrent ? "yes" : "none";
      if (rule == admission::Rule::kShare && policy.binds()) usual = std::to_string(kDefaultWeight);
      values[key] = {{"value", usual}, {"from", nullptr}, {"line", nullptr}};
      rows.push_back({key, usual, "-"});
    } else {
      const Policy::Value& value = found->second;
      values[key] = {{"value", value.text}, {"from", value.entry}, {"line", value.line}};
      rows.push_back({key, value.text, fmt::format("{}, line {}", value.entry, value.line)});
    }
    if (rule != admission::Rule::kMaxMemory || !policy.max_memory()) continue;
    values[key]["bytes"] = policy.max_memory()->count;
    rows.back()[1] += fmt::format(" ({})", to_string(*policy.max_memory()));
  }
  if (options.json) {
    return print_json({{"file", has_file ? Json(file) : Json()},
                       {"user", user_name(user)},
                       {"uid", user},
                       {"exempt", user == 0},
                       {"values", values}});
  }
  if (!has_file)
    return print_text(
        fmt::format("There is no policy: {} is absent, and GPUSLICE_POLICY is not set.\n", admission::kSystemPolicy));
  if (user == 0)
    return print_text(
        fmt::format("{} is valid. Root is exempt; --user shows what applies to another.\n", printable(file)));
  print_text(fmt::format("{}, for {}:\n", printable(file), printable(user_name(user))));
  print_table(rows);
}

}  // namespace gpuslice::cli
