#include "node/tables.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/text.h"
#include "state/shared_table.h"

namespace gpuslice::node {
namespace {

namespace fs = std::filesystem;

void keep(const std::string& table, const std::string& kept, bool in_use) {
  struct stat status {};
  if (stat(kept.c_str(), &status) != 0 || (!in_use && status.st_uid != geteuid())) {
    unlink(kept.c_str());
    if (in_use || open_table_file(table).owner() == geteuid()) {
      open_table_file(table);
      fs::create_hard_link(current_table(table), kept);
    } else {
      open_table_file(kept);
    }
  } else if ((status.st_mode & 0666) != 0666) {
    chmod(kept.c_str(), 0666);
  }
  if (std::error_code missing; fs::equivalent(table, kept, missing)) return;
  const std::string draft = kept + ".draft";
  unlink(draft.c_str());
  fs::create_hard_link(kept, draft);
  fs::rename(draft, table);
  if (in_use) say(fmt::format("put back {}, which running pods have", table));
}

}  // namespace

void keep_tables(const std::string& state_dir, const Fleet& fleet, bool in_use) {
  const std::string directory = state_dir + "/node";
  make_directory(state_dir, 01777);
  make_directory(directory, 0700);
  if (struct stat status{}; lstat(directory.c_str(), &status) != 0 || status.st_uid != geteuid())
    throw Error("{} is another user's; remove it", directory);
  std::vector<std::string> tables{swap_path(state_dir)};
  for (const Card& card : fleet.cards()) {
    if (!card.mig) tables.push_back(turns_path(state_dir, card.device));
  }
  for (const std::string& table : tables) keep(table, fmt::format("{}/{}", directory, base_name(table)), in_use);
}

}  // namespace gpuslice::node
