#include "cli/slurm/shards.h"

#include <unistd.h>

#include <regex>

#include "base/error.h"
#include "base/program.h"
#include "base/text.h"

namespace gpuslice::cli {
namespace {

constexpr Duration kPatience = 1min;

std::string show(const std::string& what, const std::string& name) {
  const Answer answer = ask_program({"scontrol", "--details", "show", what, name}, environ, "", kPatience);
  if (!answer.succeeded) throw Error("cannot ask Slurm about {} {}: {}", what, name, printable(answer.text));
  return answer.text;
}

bool includes(const std::string& hosts, const std::string& node) {
  return hosts == node || fmt::format("\n{}\n", show("hostnames", hosts)).find("\n" + node + "\n") != std::string::npos;
}

/// From a line such as "Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=shard:2(IDX:0)". An array's first ID shows all its jobs.
std::string resources_of(const std::string& job, const std::string& node) {
  const std::string text = show("job", job);
  bool ours = false;
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view line = take_item(rest, "\n");
    if (line.starts_with("JobId=")) ours = line.starts_with(fmt::format("JobId={} ", job));
    if (!ours || !line.starts_with("     Nodes=") || line.find("shard:") == std::string_view::npos) continue;
    line.remove_prefix(line.find('=') + 1);
    if (includes(std::string(take_item(line, " ")), node)) return std::string(line.substr(line.find("GRES=")));
  }
  return {};
}

/// In a list such as "gpu:a100:2(S:0),shard:8".
uint64_t count_of(const std::string& resource, const std::string& list) {
  const std::regex item(fmt::format(R"([=,]{}(?::[^:(,]+)?:(\d+)(K?)(?=[(,]|$))", resource));
  uint64_t count = 0;
  for (std::sregex_iterator each(list.begin(), list.end(), item), end; each != end; ++each)
    count += std::stoull(each->str(1)) * (each->length(2) != 0 ? 1024 : 1);
  return count;
}

Fraction part_of(uint64_t count, uint64_t all) {
  if (count == 0 || all == 0) throw Error("cannot tell from scontrol what part of a GPU the job's shards are");
  return {static_cast<uint32_t>(Fraction::kOne * std::min(count, all) / all)};
}

}  // namespace

std::vector<Shards> shards_of(const std::string& job, const std::string& node) {
  const std::string resources = resources_of(job, node);
  if (resources.empty()) return {};
  std::vector<Shards> shards;
  std::smatch found;
  if (std::regex_search(resources, found, std::regex(R"(shard:[^(,]+\(([\d/,]+)\))"))) {
    // Newer releases give what it has of each GPU, as in "shard:2(0/4,2/4)".
    const std::string parts = found.str(1);
    size_t index = 0;
    for (std::string_view list = parts; !list.empty(); ++index) {
      const uint64_t count = std::stoull(std::string(take_item(list, "/")));
      const uint64_t all = std::stoull(std::string(take_item(list, ",")));
      if (count != 0) shards.push_back({std::to_string(index), part_of(count, all)});
    }
  } else if (std::regex_search(resources, found, std::regex(R"(shard:[^(,]+\(IDX:(\d+)\))"))) {
    const std::string about_node = show("node", node);
    std::string_view rest = std::string_view(about_node).substr(about_node.find(" Gres=") + 1);
    const std::string list(take_item(rest, " \n"));
    shards.push_back(
        {found.str(1), part_of(count_of("shard", resources) * count_of("gpu", list), count_of("shard", list))});
  } else {
    throw Error("cannot tell which GPU the job's shards are on from '{}'", printable(resources));
  }

  // Slurm's indices count only the GPUs in gres.conf.
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  std::string_view list = visible != nullptr ? visible : "";
  for (size_t i = 0; i < shards.size() && !list.empty(); ++i) shards[i].device = take_item(list, ",");
  return shards;
}

}  // namespace gpuslice::cli
