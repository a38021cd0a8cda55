#include "history/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <unordered_map>

#include "base/error.h"
#include "base/posix.h"
#include "base/text.h"
#include "history/database.h"

namespace gpuslice::history {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

constexpr const char* kSystemDirectory = "/var/lib/gpuslice/history";
constexpr int64_t kVersion = 1;
constexpr Duration kWritersPatience = 2min;
constexpr Duration kReadersPatience = 5s;

constexpr std::string_view kJobs = R"(
    CREATE TABLE IF NOT EXISTS jobs (
      id INTEGER NOT NULL UNIQUE, name TEXT, program TEXT, devices TEXT, boot TEXT, state_dir TEXT, started_ms INTEGER,
      seen_ms INTEGER, reason TEXT, queued_ms INTEGER, device_ms INTEGER, peak_bytes INTEGER, limit_bytes INTEGER,
      refusals INTEGER, mps_server_bytes INTEGER))";
constexpr std::string_view kCommands = "CREATE TABLE IF NOT EXISTS commands (id INTEGER NOT NULL UNIQUE, command TEXT)";

std::string_view variable(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? value : "";
}

void require_known(int64_t version) {
  if (version > kVersion)
    throw Error("it has schema {}, and this gpuslice reads schema {}; upgrade it", version, kVersion);
}

/// Of this user's alone, so that nobody else can put a journal beside a database. Another may have taken the first
/// name.
std::string own_directory(const std::string& directory) {
  fs::create_directories(directory);
  for (int number = 0;; ++number) {
    std::string path = fmt::format("{}/{}{}", directory, geteuid(), number != 0 ? fmt::format(".{}", number) : "");
    make_directory(path, 0755);
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0) throw system_error("examine", path);
    if (S_ISDIR(status.st_mode) && status.st_uid == geteuid()) return path;
  }
}

void insert(const std::string& path, mode_t mode, std::string_view table, std::string_view sql,
            const std::vector<Parameter>& row) {
  (void)File::try_create(path, mode);
  // Not WAL, which readers must be able to write.
  Database database(path, true, kWritersPatience);
  database.run("BEGIN IMMEDIATE");
  const int64_t version = database.version();
  require_known(version);
  if (version == 0) {
    database.run(table);
    database.run(fmt::format("PRAGMA user_version = {}", kVersion));
  }
  database.run(sql, row);
  database.run("COMMIT");
}

/// Nothing if there is no such file, or it has no table yet.
std::optional<Database> open_to_read(const std::string& path, uid_t owner) {
  const File file = File::try_open(path.c_str(), O_RDONLY);
  if (!file && errno == ENOENT) return std::nullopt;
  if (!file) throw system_error("open", "it");
  if (file.owner() != owner) throw Error("it is not its directory's owner's");
  // SQLite would wait for ever to open a pipe.
  if (fs::is_other(fs::status(path + "-journal")) || fs::is_other(fs::status(path + "-wal")))
    throw Error("its journal is no file");
  // Only a writer can roll back what a writer that was killed has left.
  Database database(path, owner == geteuid() && access(path.c_str(), W_OK) == 0, kReadersPatience);
  const int64_t version = database.version();
  require_known(version);
  return version != 0 ? std::optional(std::move(database)) : std::nullopt;
}

void read_jobs(const std::string& directory, uid_t owner, Date since, std::vector<Job>& jobs) {
  std::optional<Database> database = open_to_read(directory + "/jobs.db", owner);
  if (!database) return;
  const size_t first = jobs.size();
  const auto date = [](int64_t count) { return Date(milliseconds(std::clamp<int64_t>(count, 0, int64_t{1} << 42))); };
  const auto span = [&](int64_t count) { return date(count).time_since_epoch(); };
  Rows rows =
      database->query("SELECT * FROM jobs WHERE seen_ms >= ? OR reason IS NULL", {since.time_since_epoch().count()});
  while (rows.next()) {
    jobs.push_back({static_cast<uint64_t>(rows.number(0)),
                    owner,
                    rows.text(1),
                    rows.text(2),
                    "",
                    rows.text(3),
                    rows.is_null(8) ? rows.text(4) : "",
                    rows.is_null(8) ? rows.text(5) : "",
                    date(rows.number(6)),
                    date(rows.number(7)),
                    rows.text(8),
                    span(rows.number(9)),
                    span(rows.number(10)),
                    {static_cast<uint64_t>(rows.number(11))},
                    {static_cast<uint64_t>(rows.number(12))},
                    static_cast<uint64_t>(rows.number(13))});
    if (!rows.is_null(14)) jobs.back().mps_server = {static_cast<uint64_t>(rows.number(14))};
  }

  std::optional<Database> secrets =
      geteuid() == 0 || geteuid() == owner ? open_to_read(directory + "/commands.db", owner) : std::nullopt;
  if (!secrets) return;
  std::unordered_map<uint64_t, Job*> by_id(jobs.size() - first);
  for (size_t i = first; i < jobs.size(); ++i) by_id[jobs[i].id] = &jobs[i];
  for (Rows commands = secrets->query("SELECT id, command FROM commands"); commands.next();) {
    if (const auto job = by_id.find(commands.number(0)); job != by_id.end()) job->second->command = commands.text(1);
  }
}

}  // namespace

std::string directory() {
  if (const std::string_view given = variable("GPUSLICE_HISTORY"); !given.empty()) return fs::absolute(given);
  if (access(kSystemDirectory, W_OK) == 0) return kSystemDirectory;
  const std::string_view state = variable("XDG_STATE_HOME");
  return state.starts_with('/') ? fmt::format("{}/gpuslice/history", state)
                                : fmt::format("{}/.local/state/gpuslice/history", variable("HOME"));
}

std::string this_boot() {
  std::string id;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), id);
  return id;
}

void write(const std::string& directory, const Job& job, bool with_command) {
  const std::string own = own_directory(directory);
  const auto number = [](uint64_t value) { return static_cast<int64_t>(value); };
  insert(own + "/jobs.db", 0644, kJobs,
         "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
         {number(job.id), job.name, job.program, job.devices, job.boot, job.state_dir,
          job.started.time_since_epoch().count(), job.seen.time_since_epoch().count(),
          job.reason.empty() ? Parameter() : Parameter(job.reason), job.queued / 1ms, job.device_time / 1ms,
          number(job.peak.count), number(job.limit.count), number(job.refusals),
          job.mps_server ? Parameter(number(job.mps_server->count)) : Parameter()});
  if (with_command) {
    insert(own + "/commands.db", 0600, kCommands, "INSERT OR REPLACE INTO commands VALUES (?, ?)",
           {number(job.id), job.command});
  }
}

std::vector<Job> read(const std::string& directory, std::optional<uid_t> user, Date since) {
  std::vector<Job> jobs;
  for (const std::string& name : names_in(directory, "")) {
    const std::string path = fmt::format("{}/{}", directory, name);
    struct stat status {};
    if (name.front() == '.' || lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
        user.value_or(status.st_uid) != status.st_uid)
      continue;
    try {
      read_jobs(path, status.st_uid, since, jobs);
    } catch (const std::runtime_error& error) {
      say(fmt::format("leaving out the history in {}: {}", printable(path), printable(error.what())));
    }
  }
  if (!std::ranges::is_sorted(jobs, {}, &Job::started)) std::ranges::stable_sort(jobs, {}, &Job::started);
  return jobs;
}

}  // namespace gpuslice::history
