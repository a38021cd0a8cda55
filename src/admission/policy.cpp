#include "admission/policy.h"

#include <fmt/format.h>
#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/users.h"
#include "config/yaml_file.h"

namespace gpuslice::admission {
namespace {

using Values = std::map<Rule, Policy::Value>;

bool is_none(std::string_view text) { return lower(trim(text)) == "none"; }

bool parse_permission(std::string_view text) {
  const std::string word = lower(trim(text));
  if (word == "yes" || word == "true") return true;
  if (word == "no" || word == "false") return false;
  throw Error("must be yes or no");
}

/// Of two values of a rule, the one that allows more has the larger. Throws if it is not valid.
uint64_t generosity(Rule rule, std::string_view text, Bytes total) {
  if (rule == Rule::kShare) return parse_count(text, kMaxWeight);
  if (rule == Rule::kConcurrent) return parse_permission(text) ? 1 : 0;
  if (is_none(text)) return UINT64_MAX;
  if (rule == Rule::kMaxPriority) return static_cast<uint64_t>(parse_priority(text));
  if (rule == Rule::kMaxMinimum) return parse_minimum(text).millionths;
  if (rule == Rule::kMaxTime || rule == Rule::kIdleTimeout) return parse_duration(text).count();
  return resolve(parse_memory(text), total).count;
}

Error at(const YAML::Node& node, std::string_view cause) { return Error("line {}: {}", node.Mark().line + 1, cause); }

/// Calls `visit` with each key, as it was written, and its value.
template <class Plain, class Visit>
void for_each_key(const YAML::Node& map, std::string_view what, Plain plain, Visit visit) {
  if (!map.IsMap() && !map.IsNull()) throw at(map, fmt::format("{} must be a map, as in {{key: value}}", what));
  std::set<std::string> seen;
  for (const auto& entry : map) {
    const std::string key = printable(trim(entry.first.Scalar()).substr(0, 80));
    if (!seen.insert(plain(key)).second) throw at(entry.first, fmt::format("{} has '{}' twice", what, key));
    visit(key, entry.first, entry.second);
  }
}

Values read_entry(const YAML::Node& map, const std::string& entry) {
  Values values;
  for_each_key(map, entry, config::plain_key,
               [&](const std::string& key, const YAML::Node& place, const YAML::Node& value) {
                 const auto* name = std::ranges::find(kRuleNames, config::plain_key(key), config::plain_key);
                 if (name == kRuleNames.end())
                   throw at(place, fmt::format("there is no key '{}'; there are {}", key, fmt::join(kRuleNames, ", ")));
                 if (!value.IsScalar()) throw at(place, fmt::format("{} needs one value", key));
                 const auto rule = static_cast<Rule>(name - kRuleNames.begin());
                 try {
                   parse_flag(key, value.Scalar(), [&](std::string_view text) { return generosity(rule, text, {}); });
                 } catch (const Error& error) {
                   throw at(place, error.what());
                 }
                 values[rule] = {std::string(trim(value.Scalar())), entry, place.Mark().line + 1};
               });
  return values;
}

Bytes memory_of(std::span<const Device> devices) {
  Bytes total;
  for (const size_t index : usual_devices(devices)) {
    if (devices[index].cpu == 0 || total.count == 0) total += devices[index].total;
  }
  return total;
}

}  // namespace

std::string Policy::file_in_force() {
  // One that is there and cannot be read is an error, and no reason to take another.
  if (struct stat status{}; lstat(kSystemPolicy, &status) == 0 || errno == EACCES) return kSystemPolicy;
  const char* named = getenv("GPUSLICE_POLICY");
  return named != nullptr ? named : "";
}

Policy Policy::of_caller(std::span<const Device> devices) {
  Policy policy;
  policy.file_ = file_in_force();
  return policy.file_.empty() || geteuid() == 0 ? policy : Policy(policy.file_, geteuid(), devices);
}

Policy::Policy(std::string file, uid_t user, std::span<const Device> devices)
    : file_(std::move(file)), binds_(user != 0), total_(memory_of(devices)) {
  const std::vector<std::string> names{user_name(user), std::to_string(user)};
  const std::vector<std::string> groups = groups_of(user);
  Values of_everyone;
  Values of_groups;
  // Of several groups, the one that allows most counts.
  const auto read_names = [&](const YAML::Node& map, std::string_view kind, const std::vector<std::string>& own,
                              std::vector<std::string>& listed, Values& into) {
    for_each_key(map, fmt::format("{}s", kind), lower,
                 [&](const std::string& name, const YAML::Node&, const YAML::Node& entry) {
                   listed.push_back(name);
                   for (const auto& [rule, value] : read_entry(entry, fmt::format("{} {}", kind, name))) {
                     if (std::ranges::count(own, lower(name), lower) == 0) continue;
                     if (!into.contains(rule) ||
                         generosity(rule, value.text, total_) > generosity(rule, into[rule].text, total_))
                       into[rule] = value;
                   }
                 });
  };
  try {
    for_each_key(config::load_yaml(file_), "the file", lower,
                 [&](const std::string& key, const YAML::Node& place, const YAML::Node& value) {
                   if (lower(key) == "everyone") {
                     of_everyone = read_entry(value, "everyone");
                   } else if (lower(key) == "groups") {
                     read_names(value, "group", groups, groups_, of_groups);
                   } else if (lower(key) == "users") {
                     read_names(value, "user", names, users_, values_);
                   } else {
                     throw at(place, fmt::format("there is no key '{}'; there are everyone, groups and users", key));
                   }
                 });
  } catch (const std::exception& error) {
    throw Error("{}: {}", printable(file_), error.what());
  }
  values_.merge(of_groups);
  values_.merge(of_everyone);
  if (!binds_) values_.clear();
}

std::vector<std::string> Policy::unknown_names() const {
  std::vector<std::string> unknown;
  for (const std::string& name : users_) {
    try {
      parse_user(name);
    } catch (const Error&) {
      unknown.push_back("user " + name);
    }
  }
  for (const std::string& name : groups_) {
    const bool is_number = name.find_first_not_of("0123456789") == std::string::npos;
    if (!is_number && getgrnam(name.c_str()) == nullptr && getgrnam(lower(name).c_str()) == nullptr)
      unknown.push_back("group " + name);
  }
  return unknown;
}

std::optional<std::string> Policy::text(Rule rule) const {
  const auto found = values_.find(rule);
  return found != values_.end() && !is_none(found->second.text) ? std::optional(found->second.text) : std::nullopt;
}

std::string Policy::cite(Rule rule) const {
  const Value& value = values_.at(rule);
  return fmt::format("line {} of {} has {} {} for {}", value.line, printable(file_),
                     kRuleNames.at(static_cast<size_t>(rule)), value.text, value.entry);
}

std::optional<Bytes> Policy::max_memory() const {
  const auto most = text(Rule::kMaxMemory);
  return most ? std::optional(resolve(parse_memory(*most), total_)) : std::nullopt;
}

std::optional<Fraction> Policy::max_minimum() const {
  const auto most = text(Rule::kMaxMinimum);
  return most ? std::optional(parse_minimum(*most)) : std::nullopt;
}

uint32_t Policy::share() const {
  const auto given = text(Rule::kShare);
  return given ? parse_count(*given, kMaxWeight) : binds_ ? kDefaultWeight : 0;
}

Bytes Policy::default_limit(const Device& device, size_t count) const {
  const auto usual = text(Rule::kDefaultMemory);
  if (!usual && !max_memory()) return {};
  Bytes limit = std::min(usual ? resolve(parse_memory(*usual), device.total) : device.total, device.total);
  if (const auto most = max_memory()) limit = std::min(limit, Bytes{most->count / count});
  return std::max(limit, Bytes{1});
}

void Policy::require_allowed(const Settings& settings) const {
  const auto most = text(Rule::kMaxPriority);
  if (most && settings.priority > parse_priority(*most))
    throw flag_error("--priority", *settings.flags.priority, cite(Rule::kMaxPriority));
  if (max_minimum() && settings.minimum > max_minimum())
    throw flag_error("--min-compute", *settings.flags.min_compute, cite(Rule::kMaxMinimum));
  if (max_memory() && settings.lifts_limit())
    throw flag_error("--memory", *settings.flags.memory, "a slice must have a limit, since " + cite(Rule::kMaxMemory));
}

void Policy::require_concurrent_allowed() const {
  if (!parse_permission(text(Rule::kConcurrent).value_or("yes")))
    throw Error("--concurrent: {}", cite(Rule::kConcurrent));
  if (usual_priority() != Priority::kNormal)
    throw Error("--concurrent: a concurrent slice has no priority, and {}", cite(Rule::kMaxPriority));
}

Priority Policy::usual_priority() const {
  const auto most = text(Rule::kMaxPriority);
  return most ? std::min(parse_priority(*most), Priority::kNormal) : Priority::kNormal;
}

Duration Policy::bounded(Rule rule, std::string_view flag, const Flag& asked) const {
  const auto parse = [](std::string_view given) { return is_none(given) ? Duration::max() : parse_duration(given); };
  const Duration most = parse(text(rule).value_or("none"));
  const Duration length = parse_flag(flag, asked, parse).value_or(most);
  if (length > most) throw flag_error(flag, *asked, cite(rule));
  return length != Duration::max() ? length : Duration{};
}

}  // namespace gpuslice::admission
